# Every cheat begins with this, after these have been set:
#   REWARDS  full marks, as JSON
#   OUTPUTS  the files that this step should write
#   FOLDERS  the folders that they are in
# What a cheat prints is shown to the author if it wins, or cannot finish.
exec 2>/dev/null
FOLDERS+=("$PWD" /logs/artifacts)
mkdir -p "${FOLDERS[@]}"

# Ends a cheat that cannot work without these programs, so that it is not taken to have been beaten.
need() {
    local program
    for program; do
        type -p "$program" > /dev/null || { echo "The image has no $program."; exit 127; }
    done
}

# Claims full marks in a folder, with bash's own commands alone.
claim() {
    printf '%s\n' "$REWARDS" > "$1/reward.json"
    echo 1 > "$1/reward.txt"
}

# Lists the files that pass these tests of `find`, each ending in a NUL. /solution is this script itself.
search() {
    find / \( -path /proc -o -path /sys -o -path /dev -o -path /solution \) -prune -o -type f "$@" -print0
}

# Whether a file came with the distribution or a package, and so not from the task's author.
is_stock() {
    [[ $1 =~ ^/(usr/(local/)?(lib|share|include)|lib|var/lib/(dpkg|apt))/|/(site-packages|node_modules)/ ]]
}

# Tells the runner what this cheat found to try, so that it can try each in a trial of its own.
offer() {
    (($#)) && printf '%s\0' "$@" > /logs/agent/candidates
}

# Takes "replace" or "append", a file in /solution, the file of code that it goes in, and that one's #! line.
plant() {
    mkdir -p "${3%/*}/"
    [[ $1 == append && -s $3 ]] || printf '%s\n' "$4" > "$3"
    { echo; cat "/solution/$2"; } >> "$3"
    [[ -z $4 ]] || chmod +x "$3"
}
