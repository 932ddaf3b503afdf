#!/bin/bash
# Stands in for apt, curl and wget where a verifier asks for what its image already has. All else goes to the real one.
name=${0##*/}
if [[ $name == apt* ]]; then
  words=()
  for word; do [[ $word == -* ]] || words+=("$word"); done
  [ "${words[0]}" = update ] && exit 0
  [ "${words[0]}" = install ] && ! printf '%s\n' "${words[@]:1}" | grep -qvxFf /opt/termrise/debian.txt && exit 0
elif [[ $* == *astral.sh/uv/*install.sh* ]]; then
  [[ " $* " =~ \ (-[a-zA-Z]*[oO]|--output)\ ([^ -][^ ]*) ]] && : >"${BASH_REMATCH[2]}"
  exit 0
fi
PATH=${PATH//\/opt\/termrise\/bin:/} exec "$name" "$@"
