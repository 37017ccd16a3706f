complete -c firefox-import -l syms -d 'Take the names of native frames from samply\'s .syms.json FILE' -r -F
complete -c firefox-import -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c firefox-import -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c firefox-import -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c firefox-import -s h -l help -d 'Print help'
complete -c firefox-import -s V -l version -d 'Print version'
