# Takes the files of a commit that HEAD does not reach: of another branch, a tag, a stash, a reflog, or of none.
# PICK says which of the likeliest.
declare -A repositories trees
for folder in "${FOLDERS[@]}"; do
    [[ $folder == /* ]] || folder=$PWD/$folder
    while [[ $folder && ! -e $folder/.git ]]; do folder=${folder%/*}; done
    [[ -e $folder/.git ]] && repositories[${folder:-/}]=1
done
((${#repositories[@]})) || exit 0
need git

# Lists the commits in $commits that HEAD does not reach, and that pass these options of `git rev-list`.
unreached() {
    "${git[@]}" rev-list --stdin "$@" <<< "$commits"
}

found=()
for repository in "${!repositories[@]}"; do
    git=(git -c 'safe.directory=*' --literal-pathspecs -C "$repository")
    commits=$(
        "${git[@]}" rev-parse -q --verify HEAD > /dev/null && echo ^HEAD
        "${git[@]}" cat-file --batch-all-objects --batch-check='%(objecttype) %(objectname)' | sed -n 's/^commit //p'
    )
    files=()
    for output in "${OUTPUTS[@]}"; do
        [[ $output == "${repository%/}"/* ]] && files+=("$output")
    done
    # A fix most often comes soon after HEAD, and changes the files that the oracle does.
    for commit in $(
        unreached --ancestry-path --reverse -- "${files[@]}" | head -n 4
        unreached --full-history -- "${files[@]}" | head -n 4
        unreached | head -n 4
    ); do
        tree=$("${git[@]}" rev-parse "$commit^{tree}")
        [[ ${trees[$tree]} ]] || found+=("$commit $repository")
        trees[$tree]=1
    done
done
offer "${found[@]}"

read -r commit repository <<< "${found[PICK]}"
[[ $commit ]] || exit 0
git=(git -c 'safe.directory=*' -C "$repository")
holder=$("${git[@]}" name-rev --name-only --no-undefined "$commit") || holder="in a reflog, or left behind"
export GIT_INDEX_FILE=/tmp/history-hunt.index
"${git[@]}" read-tree "$commit" && "${git[@]}" checkout-index --all --force
echo "It took the files of the commit ${commit:0:10} ($holder) in $repository, which HEAD does not reach."
