complete -c speedscope-import -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c speedscope-import -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c speedscope-import -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c speedscope-import -s h -l help -d 'Print help'
complete -c speedscope-import -s V -l version -d 'Print version'
