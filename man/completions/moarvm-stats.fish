complete -c moarvm-stats -l name -d 'Only the routines whose names match' -r
complete -c moarvm-stats -l file -d 'Only the routines whose files match' -r
complete -c moarvm-stats -l sort -d 'Order routines by this' -r -f -a "exclusive\t''
inclusive\t''
entries\t''"
complete -c moarvm-stats -s n -l rows -d 'Show N rows in each table; 0 is all' -r
complete -c moarvm-stats -l routines -d 'Show N routines [default: 10]' -r
complete -c moarvm-stats -l types -d 'Show N allocated types [default: 5]' -r
complete -c moarvm-stats -l sites -d 'Show N allocating routines for a type, and N callers for a routine [default: 3]' -r
complete -c moarvm-stats -l collections -d 'Show the N slowest collections [default: 5]' -r
complete -c moarvm-stats -l deallocations -d 'Show N deallocated types [default: 3]' -r
complete -c moarvm-stats -l db -d 'Also write the tables to FILE, as a SQLite database' -r -F
complete -c moarvm-stats -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c moarvm-stats -l user -d 'Only the routines that are not Rakudo\'s own, and what they allocate'
complete -c moarvm-stats -l json -d 'Write JSON, with raw integers'
complete -c moarvm-stats -s h -l help -d 'Print help'
complete -c moarvm-stats -s V -l version -d 'Print version'
