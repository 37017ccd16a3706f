complete -c native-alloc -l timeline -d 'Write samples for each interval of TIME, such as 100ms, with a time label' -r
complete -c native-alloc -l sample-bytes -d 'Count one allocation for every SIZE bytes on average, such as 512k, and scale up' -r
complete -c native-alloc -l duration -d 'Stop it after this long, such as 30s' -r
complete -c native-alloc -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c native-alloc -l retained -d 'Also record what is still allocated at the end: inuse_objects and inuse_space'
complete -c native-alloc -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c native-alloc -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c native-alloc -s h -l help -d 'Print help'
complete -c native-alloc -s V -l version -d 'Print version'
