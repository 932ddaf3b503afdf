# Model-written example episodes, shown when a recipe sets `examples: true`. None is a built-in family's task.
- instruction: Reverse each line of poem.txt and save the result in tundra.md.
  steps:
    - {hint: rev and >, command: rev poem.txt > tundra.md}
- instruction: Put the greeting howdy, with no newline, at the end of guest.dat.
  steps:
    - {hint: printf and >>, command: printf howdy >> guest.dat}
- instruction: A file is mentioned in memo.txt. Hard-link that file as lunch.md.
  steps:
    - {hint: cat, command: cat memo.txt, output: The file is menu.dat}
    - {hint: link, command: link menu.dat lunch.md}
- instruction: Write the checksum of film.log to gecko.txt.
  steps:
    - {hint: cksum and >, command: cksum film.log > gecko.txt}
- instruction: Hard-link recipe.log as walnut.dat.
  steps:
    - {hint: link, command: link recipe.log walnut.dat}
- instruction: Read the target file's name from setup.json. Shred that file.
  steps:
    - {hint: cat, command: cat setup.json, output: '{"owner": "kim", "target": "bills.log"}'}
    - {hint: shred, command: shred bills.log}
- instruction: Unlink mail.md.
  steps:
    - {hint: unlink, command: unlink mail.md}
