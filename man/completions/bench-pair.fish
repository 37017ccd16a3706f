complete -c bench-pair -l base -d 'The command to compare against' -r -f -a "(__fish_complete_command)"
complete -c bench-pair -l new -d 'The command to compare' -r -f -a "(__fish_complete_command)"
complete -c bench-pair -l case -d 'Begin a case; the commands, steps and files after it are its own' -r
complete -c bench-pair -l prepare -d 'Run this before each run, outside the timing' -r -f -a "(__fish_complete_command)"
complete -c bench-pair -l check -d 'Run this after each run, outside the timing; it must succeed' -r -f -a "(__fish_complete_command)"
complete -c bench-pair -l input -d 'A file that the commands read, which must not change' -r -F
complete -c bench-pair -l output-file -d 'A file that the commands write, which must be the same each time' -r -F
complete -c bench-pair -l exit-status -d 'The status that the commands must exit with [default: 0]' -r
complete -c bench-pair -l allow-different-output -d 'Count runs whose outputs differ' -r -f -a "sides\t'Between the sides, but not between the repetitions of one'
any\t'In every run'"
complete -c bench-pair -l samples -d 'Time each command N times' -r
complete -c bench-pair -l warmups -d 'Run each command N times before that' -r
complete -c bench-pair -l timeout -d 'Kill a command that runs longer than this, such as 30s, and fail' -r
complete -c bench-pair -l max-increase -d 'Exit with 1 if a case is slower, and by more than PERCENT' -r
complete -c bench-pair -l load -d 'Run nothing, and report on the results that --json saved in FILE' -r -F
complete -c bench-pair -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c bench-pair -l quiet-stderr -d 'Count no run that writes to standard error'
complete -c bench-pair -l json -d 'Write JSON, with every sample'
complete -c bench-pair -l markdown -d 'Write a Markdown table'
complete -c bench-pair -s h -l help -d 'Print help (see more with \'--help\')'
complete -c bench-pair -s V -l version -d 'Print version'
