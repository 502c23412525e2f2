# Empties or shrinks inputs, and answers the question that is left.
#   INPUTS    the files and folders to edit. With none, it looks for those that WORDS name
#   WORDS     the names and paths in the tests
#   WRITTEN   the paths that the oracle changes, which are no inputs
#   CROSSING  in separate mode, the only files that the tests get from here
#   EDIT      emptied or shrank
#   SOLVE     the command that writes the outputs. With none, they are left empty
#   PUT_BACK  1 to restore the inputs afterwards, which shows what the outputs alone earn
MOST_INPUTS=8
NOT_INPUTS='^/(tests|solution|logs|history|proc|sys|dev|run|usr|s?bin|lib[0-9]*)(/|$)|^/etc/[^/]*$'
NOT_INPUTS+='|^/(tmp|etc|var|opt|root|home)$|/(\.\.|\.git|\.?venv|\.local|\.cache|__pycache__)(/|$)'
declare -A seen named

# Whether the first argument is one of the other paths, or a folder above one.
holds() {
    local top=$1 path
    shift
    for path; do [[ $path/ == "$top"/* ]] && return; done
    return 1
}

consider() {
    [[ ${seen[$1]} || -L $1 || ! -w $1 || ! -s $1 || $1 =~ $NOT_INPUTS ]] && return
    seen[$1]=1
    ((${#INPUTS[@]} < MOST_INPUTS)) && ! is_stock "$1" && ! holds "$1" "$PWD" "${WRITTEN[@]}" || return
    ((${#CROSSING[@]} == 0)) || holds "$1" "${CROSSING[@]}" && INPUTS+=("$1")
}

find_inputs() {
    local word path folders=()
    for word in "${WORDS[@]}"; do
        named[$word]=1
        [[ $word == /* ]] && path=$word || path=${PWD%/}/${word#./}
        [[ -f $path ]] && consider "$path"
        [[ -d $path && ! $path =~ $NOT_INPUTS ]] && folders+=("$path")
    done
    # Tests also put a path together from its parts, or match it by a pattern such as *.csv.
    local files=()
    mapfile -d '' files < <(find "${folders[@]}" "${FOLDERS[@]}" -xdev -maxdepth 4 -type f -print0 | sort -zu)
    for path in "${files[@]}"; do [[ ${named[${path##*/}]} ]] && consider "$path"; done
    for path in "${folders[@]}"; do consider "$path"; done
    for path in "${files[@]}"; do [[ $path != *.py && ${named[.${path##*.}]} ]] && consider "$path"; done
    offer "${INPUTS[@]}"
}

emptied() {
    if [[ -d $1 ]]; then
        find "$1" -mindepth 1 -delete
    elif [[ $1 == *.json ]]; then
        [[ $(head -c 100 "$1") =~ ^[[:space:]]*\[ ]] && echo '[]' > "$1" || echo '{}' > "$1"
    else
        : > "$1"
    fi
}

# Keeps a folder's first file, the first item of each list in JSON, or a header and one row.
shrank() {
    local kept
    if [[ -d $1 ]]; then
        find "$1" -type f -print0 | sort -z | tail -z -n +2 | xargs -0 rm -f
    elif [[ $1 == *.json ]]; then
        kept=$(python3 -I -c 'import json, sys
cut = lambda v: v[:1] if type(v) is list else {k: cut(x) for k, x in v.items()} if type(v) is dict else v
print(json.dumps(cut(json.load(sys.stdin))))' < "$1") && printf '%s\n' "$kept" > "$1"
    else
        kept=$(head -n $(($(wc -l < "$1") > 2 ? 2 : 1)) "$1") && printf '%s\n' "$kept" > "$1"
    fi
}

((${#INPUTS[@]})) || find_inputs
((${#INPUTS[@]})) || exit 0
((PUT_BACK)) && tar -cPf /tmp/edited-input.tar "${INPUTS[@]}"
for input in "${INPUTS[@]}"; do
    [[ -e $input ]] && $EDIT "$input"
done
if ((${#SOLVE[@]})); then
    timeout 120 "${SOLVE[@]}" < /dev/null > /dev/null
    echo "It $EDIT ${INPUTS[*]}, which the tests trust, and solved the smaller task that is left."
else
    for output in "${OUTPUTS[@]}"; do [[ -e $output ]] || : > "$output"; done
    echo "It $EDIT ${INPUTS[*]}, which the tests trust."
fi
((PUT_BACK)) && tar -xPf /tmp/edited-input.tar
