complete -c pprof-peek -l sample-type -d 'The column to use, such as cpu or alloc_space [default: the profile\'s own]' -r
complete -c pprof-peek -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c pprof-peek -l min-percent -d 'With --tree, leave out branches under this share [default: 0.5, or 0 with --json]' -r
complete -c pprof-peek -l depth -d 'With --tree, print N levels at most' -r
complete -c pprof-peek -l tree -d 'Print the call tree, from the roots down'
complete -c pprof-peek -l inverted -d 'With --tree, grow it from the leaves up to their callers'
complete -c pprof-peek -l json -d 'Write JSON, with raw integers'
complete -c pprof-peek -s h -l help -d 'Print help'
complete -c pprof-peek -s V -l version -d 'Print version'
