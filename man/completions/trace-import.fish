complete -c trace-import -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c trace-import -l spans -d 'Read the spans even if there are samples, with the length of each for span-stats'
complete -c trace-import -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c trace-import -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c trace-import -s h -l help -d 'Print help'
complete -c trace-import -s V -l version -d 'Print version'
