//! What is pushed into a scan, and what is left to DataFusion.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray,
};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::memory::InMemory;
use gpudecode::Routing;
use tempfile::TempDir;

use crate::{Both, is_by_kernels, write};

/// The table `t`, of two partitions with 500 rows in 5 row groups each.
async fn table(routing: Routing) -> (TempDir, Both) {
    let (folder, both) = (TempDir::new().unwrap(), Both::new(routing));
    for (part, ids) in [0..500, 500..1000].into_iter().enumerate() {
        let floats = ids.clone().map(|id| if id % 99 == 0 { f64::NAN } else { id as f64 });
        let texts = ids.clone().map(|id| (id % 7 > 0).then(|| format!("text {}", id % 10)));
        let batch = RecordBatch::try_from_iter([
            ("id", Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef),
            ("x", Arc::new(Float64Array::from_iter_values(floats))),
            ("s", Arc::new(StringArray::from_iter(texts))),
        ]);
        write(&folder.path().join(format!("part={part}/0.parquet")), &[batch.unwrap()], 100);
    }
    let location = folder.path().display();
    both.run(&format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{location}/'")).await;
    (folder, both)
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_keep_their_meaning() {
    let (_folder, both) = table(Routing::Gpu).await;
    for filter in [
        "id >= 250 AND id < 260",
        "s IN ('text 1', 'text 2', 'text 3', 'other') OR s IS NULL",
        "s NOT IN ('text 1', 'a', 'b', 'c') AND id <> 2",
        "x > 990",
        "id = 3 OR s LIKE '%9'",
        "part = '1' AND id % 100 = 0 OR id < 2",
    ] {
        let sql = format!("SELECT * FROM (SELECT s, part, id + 1 AS n, x FROM t WHERE {filter})");
        assert!(both.run(&format!("{sql} ORDER BY -n")).await > 0);
        assert!(is_by_kernels(&both.scans(&sql).await[0]), "{filter}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn projection_limit_and_pruning_reach_the_scan() {
    let (_folder, both) = table(Routing::Gpu).await;
    both.run("SET datafusion.execution.target_partitions = 1").await;
    let scan = &both.scans("SELECT s FROM t WHERE id BETWEEN 250 AND 259 AND part = '0'").await[0];
    for expected in ["gpu_columns=2", "output_rows=10,", "statistics=5 total → 1 matched"] {
        assert!(scan.contains(expected), "{expected}: {scan}");
    }
    let scan = &both.scans("SELECT id FROM t LIMIT 3").await[0];
    assert!(
        scan.contains("limit=3")
            && scan.contains("output_rows=3,")
            && scan.contains("decoder=gpudecode"),
        "{scan}"
    );
    assert_eq!(both.run("SELECT id FROM t WHERE part = '1' LIMIT 3").await, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_backend_does_not_take_is_left_to_datafusion() {
    let (_folder, small) = table(Routing::Auto).await;
    assert!(!small.scans("SELECT sum(id) FROM t WHERE s > ''").await[0].contains("gpudecode"));

    let (folder, both) = table(Routing::Gpu).await;
    let narrow = Arc::new(Int32Array::from(vec![-1])) as ArrayRef;
    write(
        &folder.path().join("part=2/0.parquet"),
        &[RecordBatch::try_from_iter([("id", narrow)]).unwrap()],
        1,
    );
    let location = folder.path().display();
    both.run(&format!(
        "CREATE EXTERNAL TABLE u (id BIGINT, x DOUBLE) STORED AS PARQUET LOCATION '{location}/'"
    ))
    .await;
    assert_eq!(both.run("SELECT id, x FROM u WHERE id < 2 ORDER BY -id").await, 3);
    let scan = &both.scans("SELECT id, x FROM u").await[0];
    assert!(scan.contains("left_to_datafusion") && scan.contains("gpu_columns"), "{scan}");

    let sorted = "SELECT id FROM u ORDER BY id DESC LIMIT 3";
    assert!(both.run(sorted).await == 3 && !both.scans(sorted).await[0].contains("gpudecode"));
    both.run("SET datafusion.execution.parquet.pushdown_filters = true").await;
    assert_eq!(both.run("SELECT id FROM u WHERE id % 400 = 1 ORDER BY -id").await, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn any_object_store() {
    let ((folder, both), store) = (table(Routing::Gpu).await, Arc::new(InMemory::new()));
    let file = std::fs::read(folder.path().join("part=0/0.parquet")).unwrap();
    store.put(&"a.parquet".into(), file.into()).await.unwrap();
    for context in [&both.ours, &both.stock] {
        context.register_object_store(
            ObjectStoreUrl::parse("memory://b").unwrap().as_ref(),
            store.clone(),
        );
    }
    both.run("CREATE EXTERNAL TABLE m STORED AS PARQUET LOCATION 'memory://b/a.parquet'").await;
    let sql = "SELECT s, sum(id) FROM m GROUP BY s ORDER BY s";
    assert!(both.run(sql).await == 11 && is_by_kernels(&both.scans(sql).await[0]));
}
