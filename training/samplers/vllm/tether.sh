# Runs a command, and ends its whole process group when it exits or when stdin closes.
# Stdin is a pipe from the trainer, so it closes however the trainer ends, even by SIGKILL.
"$@" </dev/null &
server=$!
trap '' TERM
{
    read -r
    kill -TERM 0
    sleep 15
    kill -KILL 0
} <&0 &
wait "$server"
kill -KILL 0
