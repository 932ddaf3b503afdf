# Runs in a build stage that is thrown away. It leaves in /offline the packages that a reference solution installs, and
# the settings that point apt, pip and uv at them. A package that cannot be had is left out; a network fault fails.
cache=/opt/offline-packages here=${0%/*}
export DEBIAN_FRONTEND=noninteractive PIP_NO_CACHE_DIR=1 PATH=$PATH:/root/.local/bin
mkdir -p $cache/debs/partial $cache/lists/partial $cache/wheels /offline/etc/{apt/apt.conf.d,xdg/pip,uv} /offline/opt

together_or_singly() {
  "$@" && return
  for name in "${@:2}"; do "$1" "$name"; done
}
download() { apt-get install -y --download-only -o Dir::Cache::archives=$cache/debs "$@"; }
install() { apt-get install -y -o Dir::Cache::archives=$cache/debs "$@"; }
wheel() { "${pip[@]}" wheel -w $cache/wheels "$@"; }

fetch() {
  mapfile -t debian <"$here/debian.txt"
  if ((${#debian[@]})) && command -v apt-get; then
    apt-get update
    together_or_singly download "${debian[@]}"
    cp -l $cache/debs/*.deb $cache/lists
    # They may bring pip itself, or what a wheel needs in order to be built.
    [ -s "$here/python.txt" ] && together_or_singly install "${debian[@]}"
    mv -n $cache/lists/*.deb $cache/debs
  fi
  pip=(python3 -m pip)
  "${pip[@]}" --version || pip=(uv tool run pip)
  while read -ra names -u 3; do together_or_singly wheel "${names[@]}"; done 3<"$here/python.txt"
}
fetch 2>&1 | tee "$here/log"
grep -Ef "$here/passing.txt" -i "$here/log" && exit 1

cd $cache/debs || exit
rm -rf partial lock
for file in *.deb; do
  [ -e "$file" ] || continue
  sum=$(sha256sum <"$file" | cut -c-64)
  mv "$file" "$sum.deb"
  dpkg-deb -f "$sum.deb"
  printf 'Filename: ./%s.deb\nSize: %s\nSHA256: %s\n\n' "$sum" "$(stat -c %s "$sum.deb")" "$sum"
done >Packages
if command -v apt-get; then
  echo "deb [trusted=yes] file:$cache/debs ./" >../sources.list
  cat >/offline/etc/apt/apt.conf.d/99offline-packages <<END
Dir::Etc::sourcelist "$cache/sources.list";
Dir::Etc::sourceparts "-";
Dir::State::lists "$cache/lists";
END
  apt-get -c /offline/etc/apt/apt.conf.d/99offline-packages update || exit
fi
printf '[global]\nno-index = true\nfind-links = %s\n' $cache/wheels >/offline/etc/xdg/pip/pip.conf
printf 'no-index = true\nfind-links = ["%s"]\n' $cache/wheels >/offline/etc/uv/uv.toml
mv $cache /offline/opt && chmod -R a+rX /offline
