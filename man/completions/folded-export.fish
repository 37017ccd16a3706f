complete -c folded-export -l sample-type -d 'The column to use, such as cpu or alloc_space [default: the profile\'s own]' -r
complete -c folded-export -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c folded-export -l diff -d 'For a diff, write two counts a line, base and new, instead of the change'
complete -c folded-export -s h -l help -d 'Print help'
complete -c folded-export -s V -l version -d 'Print version'
