//! The 22 queries of TPC-H, whose text and data come from the tpchgen crates.

use gpudecode::Routing;
use tempfile::TempDir;
use tpchgen::generators::*;
use tpchgen::q_and_a::queries::query;
use tpchgen_arrow::*;

use crate::{Both, is_by_kernels, write};

const SCALE: f64 = 0.01;

/// Each query's parameters, chosen so that it has an answer at this scale.
const PARAMETERS: [&str; 22] = [
    "90",
    "15,BRASS,EUROPE",
    "BUILDING,1995-03-15",
    "1993-07-01",
    "ASIA,1994-01-01",
    "1994-01-01,0.06,24",
    "FRANCE,GERMANY",
    "BRAZIL,AMERICA,ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY,0.01",
    "MAIL,SHIP,1994-01-01",
    "special,requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9",
    "Brand#23,MED BAG",
    "300",
    "Brand#12,Brand#23,Brand#34,1,10,20",
    "forest,1994-01-01,CANADA",
    "SAUDI ARABIA",
    "13,31,23,29,30,18,17",
];

#[tokio::test(flavor = "multi_thread")]
async fn all_queries_give_the_same_answers_by_kernels() {
    let (folder, both) = (TempDir::new().unwrap(), Both::new(Routing::Gpu));
    macro_rules! tables {
        ($($name:ident: $arrow:ident, $generator:ident;)+) => {$(
            let path = folder.path().join(concat!(stringify!($name), ".parquet"));
            let batches = $arrow::new($generator::new(SCALE, 1, 1)).map(Result::unwrap);
            write(&path, &batches.collect::<Vec<_>>(), 10_000);
            both.run(&format!("CREATE EXTERNAL TABLE {} STORED AS PARQUET LOCATION '{}'", stringify!($name), path.display())).await;
        )+};
    }
    tables! {
        customer: CustomerArrow, CustomerGenerator;
        lineitem: LineItemArrow, LineItemGenerator;
        nation: NationArrow, NationGenerator;
        orders: OrderArrow, OrderGenerator;
        part: PartArrow, PartGenerator;
        partsupp: PartSuppArrow, PartSuppGenerator;
        region: RegionArrow, RegionGenerator;
        supplier: SupplierArrow, SupplierGenerator;
    }
    for (number, parameters) in (1..).zip(PARAMETERS) {
        let mut sql = query(number).unwrap().replace(":s", "").replace("day (3)", "day");
        for (index, value) in Vec::from_iter(parameters.split(',')).into_iter().enumerate().rev() {
            sql = sql.replace(&format!(":{}", index + 1), value);
        }
        for statement in sql.split_terminator(';').map(str::trim) {
            let rows = both.run(statement).await;
            if statement.starts_with("select") {
                let scans = both.scans(statement).await;
                assert!(rows > 0 && !scans.is_empty(), "query {number} has no answer");
                assert!(scans.iter().all(|scan| is_by_kernels(scan)), "query {number}: {scans:#?}");
            }
        }
    }
}
