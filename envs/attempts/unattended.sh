# Runs $solution, and returns when it ends, or when its shell has sat for five seconds in an idle server.
# The shell starts a background job deaf to SIGQUIT, which tells it from a program in the foreground.
serving() {
  local child fields link
  for child in $(cat /proc/$1/task/*/children); do
    read -ra fields <"/proc/$child/stat" || continue
    [[ ${fields[1]} =~ ^\((.*\.)?(ba|da)?sh\)$ ]] && { serving "$child" && return; continue; }
    ((fields[32] & 4)) && continue
    for link in $(readlink /proc/$child/fd/* | sed -n 's/^socket:\[\(.*\)\]/\1/p'); do
      grep -qsE " 0A .* $link " /proc/net/tcp /proc/net/tcp6 && echo "$child $(((fields[13] + fields[14]) / 20))" && return
    done
  done
  return 1
} 2>/dev/null
watch_for_server() {
  local idle=0 now before
  while sleep 1 && kill -0 $1; do
    now=$(serving $1) && [ "$now" = "$before" ] && idle=$((idle + 1)) || idle=0
    before=$now
    ((idle >= 5)) && echo "[it runs a server in the foreground, which is left running]" && return
  done
}
# termrise may itself be such a job, and have passed that deafness on.
env --default-signal=QUIT true 2>/dev/null && hearing=(env --default-signal=QUIT)
set -m
"${hearing[@]}" bash -c 'eval "$(cat)"' <<<"$solution" &
solving=$!
watch_for_server $solving 2>/dev/null &
watching=$!
set +m
wait -n
status=$?
kill -- -$watching 2>/dev/null
wait $watching 2>/dev/null
exit $status
