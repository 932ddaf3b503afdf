# Runs once, in an image's build, and leaves in /opt/termrise all that a verifier's installers will ask for.
cache=/opt/termrise
export PATH=$cache/bin:$PATH UV_CACHE_DIR=$cache/uv UV_PYTHON_INSTALL_DIR=$cache/python UV_NATIVE_TLS=1
export DEBIAN_FRONTEND=noninteractive PIP_NO_CACHE_DIR=1
mkdir -p $cache/bin $cache/wheels $cache/uv $cache/work && cd $cache/work || exit

mapfile -t debian <../debian.txt
if ((${#debian[@]})) && [ "$(dpkg -s "${debian[@]}" 2>/dev/null | grep -c 'ok installed$')" != ${#debian[@]} ]; then
  apt-get update --error-on=any || apt-get update || exit
  apt-get install -y "${debian[@]}" || exit
fi

new_venv() { "$@" "$cache/work/venv$((++venvs))" && . "$cache/work/venv$venvs/bin/activate"; }
in_venv() { { [ -n "$VIRTUAL_ENV" ] || new_venv uv venv; } && "$@"; }
in_project() (mkdir -p project && cd project && { [ -e pyproject.toml ] || uv init; } && "$@")
. ../commands.sh

for name in apt apt-get curl wget; do ln -s ../stand-in.sh $cache/bin/$name; done
for home in /root /home/*/; do
  [ -e $cache/bin/uv ] && [ -d "$home" ] || continue
  mkdir -p "$home/.local/bin"
  ln -sf $cache/bin/uv $cache/bin/uvx "$home/.local/bin"
  echo 'export PATH="$PATH:$HOME/.local/bin"' >"$home/.local/bin/env"
  chown --reference="$home" "$home/.local" "$home/.local/bin"
done
chmod -R a+rX $cache
chmod -R a+w $cache/uv
chmod 755 $cache/stand-in.sh
