complete -c pprof-list -l sample-type -d 'The column to use, such as cpu or alloc_space [default: the profile\'s own]' -r
complete -c pprof-list -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c pprof-list -s C -l context -d 'Show N lines around each line that has a cost' -r
complete -c pprof-list -l source-path -d 'Look for source files here first; repeat it, or list folders as in PATH' -r -f -a "(__fish_complete_directories)"
complete -c pprof-list -l json -d 'Write JSON, with raw integers'
complete -c pprof-list -s h -l help -d 'Print help'
complete -c pprof-list -s V -l version -d 'Print version'
