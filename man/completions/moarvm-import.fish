complete -c moarvm-import -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c moarvm-import -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c moarvm-import -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c moarvm-import -s h -l help -d 'Print help'
complete -c moarvm-import -s V -l version -d 'Print version'
