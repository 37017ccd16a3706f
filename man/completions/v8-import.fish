complete -c v8-import -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c v8-import -l lines -d 'Share each function\'s own time among its lines, for pprof-list'
complete -c v8-import -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c v8-import -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c v8-import -s h -l help -d 'Print help'
complete -c v8-import -s V -l version -d 'Print version'
