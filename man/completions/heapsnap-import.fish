complete -c heapsnap-import -l wasm -d 'Name $typeN types from MODULE, a build of the same module that has its names' -r -F
complete -c heapsnap-import -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c heapsnap-import -l allocation-stacks -d 'Use the stacks that allocated the objects, instead of the classes that hold them'
complete -c heapsnap-import -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c heapsnap-import -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c heapsnap-import -s h -l help -d 'Print help'
complete -c heapsnap-import -s V -l version -d 'Print version'
