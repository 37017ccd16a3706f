complete -c trace-export -l sample-type -d 'The column to use, such as cpu or alloc_space [default: the profile\'s own]' -r
complete -c trace-export -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c trace-export -l by-thread -d 'Keep processes and threads apart, instead of adding them up'
complete -c trace-export -l summed -d 'Add up a stream that was recorded with --timeline, instead of drawing it over time'
complete -c trace-export -s h -l help -d 'Print help'
complete -c trace-export -s V -l version -d 'Print version'
