//! `make test-spark`: the cookbook's recipe on real Spark workers, against a merge in one process.

#[path = "support/mod.rs"]
mod support;

use support::proto::{Pprof, gzip};
use support::{ROOT, Scratch, manual};

#[test]
fn spark_gives_the_sum_that_one_process_gives() {
    let (s, mut random, mut total) = (
        Scratch::with(&[("merge.py", &manual::cookbook_file("merge.py"))]),
        fastrand::Rng::with_seed(1),
        0,
    );
    for run in 0..500 {
        let mut profile = Pprof::new("samples/count");
        for _ in 0..40 {
            let (stack, count) =
                (format!("main;f{};g{}", random.u32(..20), random.u32(..20)), random.i64(1..100));
            (profile, total) =
                (profile.sample(&stack, &[count], &format!("pid={run}")), total + count);
        }
        s.write(&format!("runs/{run}.pb.gz"), gzip(&profile.finish()));
    }
    let flags = "--master 'local-cluster[2,1,1024]' --conf spark.ui.enabled=false --conf spark.executorEnv.PATH=$PATH";
    s.ok(&format!("export PATH={ROOT}/target/peers/spark/bin:$PATH SPARK_LOCAL_IP=127.0.0.1 SPARK_SCALA_VERSION=2.13
        spark-submit {flags} merge.py 'runs/*.pb.gz' all.pb.gz"));
    assert_eq!(s.json("pprof-top --json all.pb.gz")["total"], total);
    assert_eq!(
        s.ok("folded-export all.pb.gz"),
        s.ok("pprof-merge --no-labels runs/* | folded-export")
    );
}
