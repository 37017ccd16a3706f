complete -c span-stats -s n -l rows -d 'Show N rows; 0 is all' -r
complete -c span-stats -l sort -d 'Order the labels by this' -r -f -a "seen\t'As the profile first has them'
total\t''
calls\t''
label\t''"
complete -c span-stats -l hotpath -d 'Write the report of hotpath.mbt, by its rules' -r -f -a "auto\t''
ms\t''
ns\t''"
complete -c span-stats -s o -l output -d 'Write to FILE, which is replaced only by a whole result' -r -F
complete -c span-stats -l json -d 'Write JSON, with raw integers'
complete -c span-stats -l markdown -d 'Write a Markdown table'
complete -c span-stats -s h -l help -d 'Print help (see more with \'--help\')'
complete -c span-stats -s V -l version -d 'Print version'
