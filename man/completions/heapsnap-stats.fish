complete -c heapsnap-stats -s n -l rows -d 'Show N rows in each table; 0 is all' -r
complete -c heapsnap-stats -l wasm -d 'Name $typeN types from MODULE, a build of the same module that has its names' -r -F
complete -c heapsnap-stats -l retainers -d 'Show the shortest paths from the root that keep the objects of CLASS alive' -r
complete -c heapsnap-stats -l base -d 'Show the objects that were added and removed since the snapshot BEFORE' -r -F
complete -c heapsnap-stats -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c heapsnap-stats -l json -d 'Write JSON, with raw integers'
complete -c heapsnap-stats -s h -l help -d 'Print help'
complete -c heapsnap-stats -s V -l version -d 'Print version'
