# Model-written example episodes, shown when a recipe sets `examples: true`. None is a built-in family's task.
- instruction: Remove the empty directory attic.
  steps:
    - {hint: rmdir, command: rmdir attic}
- instruction: memo.txt names a file. Save the unique lines of that file to few.txt.
  steps:
    - {hint: cat, command: cat memo.txt, output: The file is guests.dat}
    - {hint: uniq and >, command: uniq guests.dat > few.txt}
- instruction: Add the current date to the end of times.log.
  steps:
    - {hint: date and >>, command: date >> times.log}
- instruction: Hard-link menu.md as lunch.md.
  steps:
    - {hint: link, command: link menu.md lunch.md}
- instruction: One file here ends in .gz. Decompress that file.
  steps:
    - {hint: ls, command: ls, output: "bills.txt\nmail.gz\nplans.md"}
    - {hint: gunzip, command: gunzip mail.gz}
- instruction: Reverse each line of poem.txt and save the result in back.log.
  steps:
    - {hint: rev and >, command: rev poem.txt > back.log}
