complete -c pprof-flame -l sample-type -d 'The column to use, such as cpu or alloc_space [default: the profile\'s own]' -r
complete -c pprof-flame -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c pprof-flame -l title -d 'The heading of the picture' -r
complete -c pprof-flame -l min-percent -d 'Leave out frames narrower than this share of the whole' -r
complete -c pprof-flame -l width -d 'The width in pixels [default: that of the window]' -r
complete -c pprof-flame -l icicle -d 'Hang the stacks from the top'
complete -c pprof-flame -l reverse -d 'Merge the stacks from their leaves, to see who calls the hot functions'
complete -c pprof-flame -l json -d 'Write the frames as JSON instead, with raw integers'
complete -c pprof-flame -s h -l help -d 'Print help'
complete -c pprof-flame -s V -l version -d 'Print version'
