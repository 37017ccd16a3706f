complete -c speedscope-export -l sample-type -d 'The column to use, such as cpu or alloc_space [default: the profile\'s own]' -r
complete -c speedscope-export -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c speedscope-export -l by-thread -d 'Keep processes and threads apart, instead of adding them up'
complete -c speedscope-export -s h -l help -d 'Print help'
complete -c speedscope-export -s V -l version -d 'Print version'
