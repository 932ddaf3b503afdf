# What stands at a path, in words that do not depend on times, compression or a final newline.
content() {
  local sum
  if [ -L "$1" ]; then sum=$(readlink -m -- "$1" | sha256sum) && echo "link-${sum%% *}"
  elif [ -d "$1" ]; then echo folder
  elif [ ! -f "$1" ]; then echo absent
  else sum=$(set -o pipefail; unpacked "$1" | sed '$a\' | sha256sum) && echo "file-${sum%% *}" || echo unreadable
  fi 2>/dev/null
}

unpacked() {
  case $1 in
    *.tar | *.tar.* | *.tgz) tar -tf "$1" | sed 's,^\./,,' | LC_ALL=C sort && tar -xOf "$1" | LC_ALL=C sort ;;
    *.gz) gzip -dc -- "$1" ;;
    *) cat -- "$1" ;;
  esac
}

mode() { stat -c %a -- "$1" 2>/dev/null || echo absent; }
