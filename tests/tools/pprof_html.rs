//! What needs no browser. The rest is in `tests/peers/html.rs`.

use crate::support::proto::Pprof;
use crate::support::{Scratch, says};

const UNPACK: &str = r#"sed -n 's/.*id="data">\([^<]*\)<.*/\1/p' | base64 -d | gzip -d"#;

#[test]
fn source_is_included_only_on_request_and_names_stay_out_of_the_markup() {
    let profile = Pprof::folded("main#a.c:1;</script>#a.c:2 5");
    let s = Scratch::with(&[("p", &profile), ("a.c", &"main() { secret(); }\n")]);
    let page = s.ok("pprof-html p --title '</title>'");
    assert_eq!(["</script>", "</title>"].map(|it| page.matches(it).count()), [2, 1]);
    says(&page, &["default-src 'none'"]);
    assert!(!s.ok(&format!("pprof-html p | {UNPACK}")).contains("secret"));
    says(&s.ok(&format!("pprof-html p --source | {UNPACK}")), &["secret"]);
}
