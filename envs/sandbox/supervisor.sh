# Process 1 of a sandbox, which nothing inside can kill. It keeps a shell running.
# Commands arrive on stdin, their output leaves on stdout, and descriptor 9 reports what happened.
exec 9>&2 2>/dev/null
while echo started >&9; do
  bash --noprofile --norc -s
  echo "ended $?" >&9
done
