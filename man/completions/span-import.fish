complete -c span-import -l unit -d 'The unit of durations that have none [default: ns]' -r -f -a "ms\t''
us\t''
ns\t''"
complete -c span-import -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c span-import -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c span-import -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c span-import -s h -l help -d 'Print help'
complete -c span-import -s V -l version -d 'Print version'
