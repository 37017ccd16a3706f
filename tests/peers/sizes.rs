//! `size-import` beside twiggy, wasm-objdump and nm, and `pprof-compare --growth` on a real library.

use std::collections::BTreeMap;

use crate::support::{Scratch, data, says};

const SQL_JS: &str = "$NODE_PATH/sql.js/dist/sql-wasm.wasm";

fn moonbit_modules() -> impl Iterator<Item = String> {
    let artifact = |name| {
        ["wasm", "wasm-gc"]
            .map(|it| format!("{}/moonbit/artifacts/{name}.{it}.release.wasm", data().display()))
    };
    ["fib", "alloc", "hashmap", "json", "strings"].into_iter().flat_map(artifact)
}

#[test]
fn bodies_and_sections_are_those_of_wasm_objdump() {
    let s = Scratch::new();
    for module in moonbit_modules().filter(|it| !it.contains("wasm-gc")).chain([SQL_JS.to_owned()])
    {
        s.ok(&format!("cp {module} m"));
        let (rows, mut compared) = (s.top("size-import --no-lines m | pprof-top --by function"), 0);
        assert_eq!(rows.values().map(|row| row.0).sum::<i64>(), s.read("m").len() as i64);
        let bodies = s.ok(r"wasm-objdump -x -j Code m > dump; sed -nE 's/^ - func\[([0-9]+)\] size=([0-9]+)( <(.*)>)?/\1 \2 \4/p' dump");
        let mut expected: BTreeMap<String, i64> = BTreeMap::new();
        for line in bodies.lines() {
            let [index, size, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            let name =
                if name.is_empty() { format!("wasm-function[{index}]") } else { name.to_owned() };
            *expected.entry(name).or_default() += size.parse::<i64>().unwrap();
        }
        for (name, size) in expected {
            assert_eq!(rows.get(&name).map(|row| row.0), Some(size), "{module} {name}");
            compared += 1;
        }
        assert!(compared > 5, "{module}");
        for section in ["Code", "Data", "Type"] {
            let size = s.ok(&format!(r"printf %d $(wasm-objdump -h m | sed -nE 's/^ *{section} .*size=(0x[0-9a-f]+).*/\1/p')"));
            assert_eq!(rows[&format!("{} section", section.to_lowercase())].1.to_string(), size);
        }
    }
}

/// twiggy counts a function's length and its entry in the function section too.
#[test]
fn sizes_and_retained_sizes_are_twiggys() {
    let s = Scratch::new();
    let module = format!("{}/moonbit/artifacts/json.wasm.release.wasm", data().display());
    let rows = s.top(&format!("size-import --no-lines --retained {module} | pprof-top"));
    let mut compared = 0;
    for item in s.json(&format!("twiggy top --retained -f json {module}")).as_array().unwrap() {
        let name = item["name"].as_str().unwrap();
        let Some(&(flat, cum)) = rows.get(name).filter(|_| !name.starts_with("data[")) else {
            continue;
        };
        let [shallow, retained] =
            ["shallow_size", "retained_size"].map(|key| item[key].as_i64().unwrap());
        assert!((1..=4).contains(&(shallow - flat)), "{name}");
        // For twiggy the host holds the table, and here only the code that calls through it does.
        if name.contains("4json") && cum > 2000 {
            assert!((cum..cum + cum / 20).contains(&retained), "{name}: {cum} {retained}");
            compared += 1;
        }
    }
    assert!(compared > 5);
}

#[test]
fn the_functions_of_a_rust_program_and_of_moonbits_c_are_those_of_nm() {
    let s = Scratch::new();
    s.ok(&format!(
        "cp $(command -v twiggy) rust; cd {}/moonbit
        cc -O2 -g -w -Irt artifacts/json.native.release.c rt/mbt_rt.c -lm -o $OLDPWD/moonbit",
        data().display()
    ));
    for program in ["rust", "moonbit"] {
        let rows = s.top(&format!("size-import --no-lines {program} | pprof-top --by function"));
        assert_eq!(rows.values().map(|row| row.0).sum::<i64>(), s.read(program).len() as i64);
        let listed = s.ok(&format!("nm -S -t d {program} | awk 'NF == 4 && $3 ~ /^[tT]$/ {{ n[$1]++; name[$1] = $4; size[$1] = $2 }}
            END {{ for (at in n) if (n[at] == 1) sum[name[at]] += size[at]; for (it in sum) print it, sum[it] }}'"));
        assert!(listed.lines().count() > 100);
        for (name, size) in listed.lines().filter_map(|line| line.split_once(' ')) {
            assert_eq!(rows[name].0.to_string(), size, "{name}");
        }
    }
}

#[test]
fn a_quadratic_step_among_nlohmann_json_is_named() {
    let source = r#"#include <nlohmann/json.hpp>
        [[gnu::noinline]] int count_repeats(const std::vector<int> &ids) {
            int repeats = 0;
            for (size_t a = 0; a < ids.size(); a++) for (size_t b = 0; b < a; b++) repeats += ids[a] == ids[b];
            return repeats;
        }
        int main(int, char **words) {
            nlohmann::json all;
            for (int id = 0; id < atoi(words[1]); id++) all.push_back({{"id", id}, {"name", std::to_string(id)}, {"tags", {1, 2.5}}});
            std::vector<int> ids;
            for (auto &it : nlohmann::json::parse(all.dump())) ids.push_back(it["id"]);
            return count_repeats(ids);
        }"#;
    let s = Scratch::with(&[("a.cc", &source)]);
    s.ok("c++ -O1 a.cc -o a; for n in 100 200 400; do valgrind -q --tool=callgrind --callgrind-out-file=c ./a $n; callgrind-import c -o $n; done");
    let ran = s.run("pprof-compare --max-exponent 1.3 100 200 400");
    assert_eq!((ran.status, ran.stdout.matches(" grows with ").count()), (1, 1), "{}", ran.stdout);
    says(&ran.stdout, &["count_repeats", "exponent 1.9"]);
}
