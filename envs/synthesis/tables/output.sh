# Finds the agent's answer: all that its last command printed, or its last few together. It reads these variables:
#   answers  the texts that are right
#   views    the ways in which the agent's lines may be reduced before they are compared
#   order    `any` or `fixed`, and `spacing`, which is `any` or `exact`

COMPLAINT='^[^ :]+: (.*: )?(warning: .*|Permission denied|Is a directory|No such file or directory|command not found'
COMPLAINT+='|binary file matches|Removing leading .*)$'
LONG_LISTING='^([-dlpsbc][-rwxsStT]{9})[.+]? [0-9]+ ([^ ]+) [^ ]+ ([^ ]+) [A-Z][a-z]{2} [0-9]+ [0-9:]+ (.*)'
VALUE='^(-?[0-9]+(\.[0-9]+)?|[0-9a-f]{32,})[.,:]?$'

# Splits a text into `lines`, without what differs between right answers: spacing, how a path starts, and so on.
normalise() {
  local raw line word text
  lines=()
  mapfile -t raw <<<"$1"
  for line in "${raw[@]}"; do
    [[ $line == *": "* && $line =~ $COMPLAINT ]] && continue
    if [ "$spacing" = any ]; then
      text=
      for word in $line; do
        if [[ $word == ?*/* || $word == /?* ]]; then
          word=${word//\/\//\/} word=${word#"${PWD%/}"/} word=${word#./} word=${word%/}
        fi
        text+=" ${word:-.}"
      done
      line=${text# }
      [[ $line == "total "[0-9]* && $1 == *[-d]r[-w][-xs]* ]] && continue
      if [[ $line == [-dlpsbc][-r][-w]* && $line =~ $LONG_LISTING ]]; then
        set -- "$1" "${BASH_REMATCH[@]:1}"
        [[ $2 == d* ]] && line="$2 $3 - $5" || line="$2 $3 $4 $5"
      fi
    fi
    [[ $line || ($order = fixed && ${#lines[@]} -gt 0) ]] && lines+=("$line")
  done
  while ((${#lines[@]})) && [ -z "${lines[-1]}" ]; do unset 'lines[-1]'; done
}

# Each view adds to `seen` what it makes of one line.
view_same() { seen+=("$1"); }
view_columns() { # on a terminal, ls also quotes a name that has a space
  while [[ $1 =~ ^\ ?(\'([^\']*)\'|([^\ ]+))(.*) ]]; do
    seen+=("${BASH_REMATCH[2]}${BASH_REMATCH[3]}")
    set -- "${BASH_REMATCH[4]}"
  done
}
view_listed() {
  [[ $1 =~ ^[-dlpsbc][-rwxsStT]{9}\ [^\ ]+\ [^\ ]+\ (.*) ]] && set -- "${BASH_REMATCH[1]%% -> *}"
  [[ $1 =~ ^\'(.*\ .*)\'$ ]] && set -- "${BASH_REMATCH[1]}"
  seen+=("$1")
}
view_basenames() { view_listed "$1"; seen[-1]=${seen[-1]##*/}; }
view_unnumbered() { [[ $1 =~ ^[0-9.]+[KMG]?($|[\ :]\ ?)(.*) ]] && set -- "${BASH_REMATCH[2]}"; seen+=("$1"); }
view_unprefixed() { [[ $1 =~ ^[^:]*[./][^:]*:([0-9]+:)?\ ?(.*) ]] && set -- "${BASH_REMATCH[2]}"; seen+=("$1"); }
view_files() { [[ ${#seen[@]} -gt 0 && ${seen[-1]} == "${1%%:*}" ]] || seen+=("${1%%:*}"); }
view_total() { [[ $1 =~ ^([0-9]+)\ total$ ]] && seen=("${BASH_REMATCH[1]}"); }
view_untotalled() { [[ $1 =~ ^[0-9]+\ total$ ]] || seen+=("$1"); }
view_value() {
  local word words=($1) values=()
  for word in "${words[@]}"; do [[ $word =~ $VALUE ]] && values+=("${BASH_REMATCH[1]}"); done
  ((${#values[@]} == 1 && ${#words[@]} <= 6)) && seen+=("$values") || seen+=("$1")
}

# Whether `seen` has the lines of this text. In a fixed order, lines that start with one number may change places.
same_lines() {
  local right index line
  local -A left
  mapfile -t right <<<"$1"
  ((${#right[@]} == ${#seen[@]})) || return
  for line in "${right[@]}"; do left[.$line]+=x; done
  for index in "${!seen[@]}"; do
    line=${seen[index]}
    [ "${left[.$line]}" ] || return
    left[.$line]=${left[.$line]%x}
    [[ $order == any || $line == "${right[index]}" ]] && continue
    [[ $line =~ ^[0-9]+\  && ${right[index]} == "$BASH_REMATCH"* ]] || return
  done
}

is_answer() {
  local view line answer
  for view in "${views[@]}"; do
    seen=()
    for line in "${lines[@]}"; do "view_$view" "$line"; done
    for answer in "${answers[@]}"; do same_lines "$answer" && return; done
  done
  return 1
}

# What the agent's commands printed, with the byte 0x1e between them: under termrise, Terminus-2 or Harbor's oracle.
printed() {
  local prompt
  if [ -s /logs/agent/terminus_2.pane ]; then
    prompt="($(id -un)@[^ :]+:[^#\$]*|bash-[0-9.]+)[#\$]( .*|\$)"
    sed -E -e 's/\x1b(\][^\x07]*\x07|\[[0-9;?]*[a-zA-Z])|\r//g' -e '/^(asciinema: .*|exit|logout)$/d' \
      -e "s/$prompt/\\x1e/" /logs/agent/terminus_2.pane
  else
    cat /logs/agent/oracle.txt /logs/agent/commands.txt
  fi
} 2>/dev/null

answered() {
  local outputs index text= tries=0 limit=$((${#answers[0]} * 4 + 20000))
  mapfile -d $'\x1e' -t outputs < <(printed | tr -d '\0')
  for ((index = ${#outputs[@]} - 1; index >= 0; index--)); do
    text=${outputs[index]}$text
    ((${#text} <= limit)) || break
    [[ ${outputs[index]} == *[^[:space:]]* ]] || continue
    # A loop gives many short outputs. After the last few, only a text of the answer's length is worth a look.
    if ((tries++ > 4)); then
      local ends=${text//[^$'\n']/} right=${answers[0]//[^$'\n']/}
      ((${#ends} <= ${#right} + 3)) || break
      ((${#ends} >= ${#right})) || continue
    fi
    normalise "$text"
    is_answer && return
  done
  echo "the last output is not the answer, which has $(wc -l <<<"${answers[0]}") lines"
  return 1
}
