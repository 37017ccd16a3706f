complete -c demangle -l language -d 'Demangle this language only' -r -f -a "moonbit\t''
rust\t''
cpp\t''"
complete -c demangle -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c demangle -l full -d 'Keep what changes between builds: hashes, serial numbers and clone suffixes'
complete -c demangle -s p -l no-params -d 'Leave out the parameter and return types of C++ functions'
complete -c demangle -l text -d 'Filter plain text instead of a profile, as c++filt does'
complete -c demangle -l gzip -d 'Compress the stream, as is the default for a regular file'
complete -c demangle -l no-gzip -d 'Do not compress the stream, as is the default for a pipe'
complete -c demangle -s h -l help -d 'Print help'
complete -c demangle -s V -l version -d 'Print version'
