# Describes files by type, mode and content. It reads these variables:
#   watched  trees to look at, beside all that is outside the system's folders
#   changed  paths that the reference changes, and `details`, what else find is to print of them
#   written  files that hold redirected output, and `order`, which is `any` if their lines may come in any
#   tidy     a sed script for those files
#   wanted   each path's description after the reference

declare -A found

# Programs and agents' installers write in these, and each kind of sandbox has its own.
UNWATCHED='/(s?bin|boot|dev|etc|lib(32|64|x32)?|opt|proc|run|sys|tmp|usr|var|logs|tests|solution|installed-agent'
UNWATCHED+='|\.dockerenv|[^/]*\.usr-is-merged|(root|home/[^/]*)/\.[^/]*)'
STANDARD='^/(home(/[^/]*)?|media|mnt|root|srv)?$'

# Calls find on all that is watched, with these actions.
walk() {
  local skip=(-name .git -prune -o -name __pycache__ -prune -o)
  find / -regextype posix-extended -regex "$UNWATCHED" -prune -o "${skip[@]}" "$@"
  ((${#watched[@]} == 0)) || find "${watched[@]}" "${skip[@]}" "$@"
} 2>/dev/null

# An archive holds times, and its members' order and leading folders are open.
unpacked() {
  local names
  case $1 in *gz) gzip -t ;; *.bz2) bzip2 -t ;; *.xz) xz -t ;; esac <"$1" || echo "not compressed"
  if names=$(tar -tf "$1") && [ "$names" ]; then
    sed -e '/\/$/d' -e 's,.*/,,' <<<"$names" | sort -u
    tar -xf "$1" --to-command=sha1sum | sort -u
  else
    case $1 in *.bz2) bzip2 -dc ;; *.xz) xz -dc ;; *) gzip -dc ;; esac <"$1"
  fi
} 2>/dev/null

read_files() {
  local entries entry path sum
  mapfile -d '' entries < <(walk -printf '%y%m %p\0')
  for entry in "${entries[@]}"; do
    path=${entry#* }
    [[ $entry == d* && $path =~ $STANDARD && " ${changed[*]} " != *" $path "* ]] || found[$path]=${entry%% *}
    [[ $entry != l* ]] || found[$path]="l $(realpath -m -- "$path")"
  done
  mapfile -d '' entries < <(walk -type f -exec sha1sum -z {} +)
  for entry in "${entries[@]}"; do
    path=${entry:42} sum=$entry
    case $path in *.tar | *.tgz | *.gz | *.bz2 | *.xz) sum=$(unpacked "$path" | sha1sum) ;; esac
    found[$path]="${found[$path]%% *} ${sum:0:40}"
  done
  for path in "${written[@]}"; do
    [[ ${found[$path]} == f* ]] || continue
    sum=$(sed -E -e "$tidy" -e '$a\' -- "$path" | if [ "$order" = any ]; then sort; else cat; fi | sha1sum)
    found[$path]="${found[$path]%% *} ${sum:0:40}"
  done
  for path in "${changed[@]}"; do
    [[ $details && ${found[$path]} ]] && found[$path]+=$(find "$path" -maxdepth 0 -printf "$details")
  done
}

# Names those of the paths that are not as wanted, and fails if there are any.
as_wanted() {
  local path wrong=0
  for path; do
    [ "${found[$path]}" = "${wanted[$path]}" ] && continue
    ((wrong++ < 10)) && printf '%q is not as the reference leaves it\n' "$path"
  done
  ((wrong == 0))
}

changes_made() { as_wanted "${changed[@]}"; }

rest_unchanged() {
  local path
  local -A rest
  for path in "${!found[@]}" "${!wanted[@]}"; do rest[$path]=1; done
  for path in "${changed[@]}"; do rest[$path]=; done
  local paths=()
  for path in "${!rest[@]}"; do [ "${rest[$path]}" ] && paths+=("$path"); done
  as_wanted "${paths[@]}"
}
