//! Times queries 1 and 6 of TPC-H with and without the backend: the median of five after a warm-up.
//!
//!     cargo run --release --example time_queries -- LINEITEM.parquet [DEVICE]

use std::error::Error;
use std::time::Instant;

use datafusion::prelude::SessionContext;
use gpudecode::{Backend, Routing};
use tpchgen::q_and_a::queries::{Q1, Q6};

const RUNS: usize = 5;

async fn median_ms(context: &SessionContext, sql: &str) -> Result<f64, Box<dyn Error>> {
    let mut times = [0.0; 1 + RUNS];
    for time in &mut times {
        let start = Instant::now();
        context.sql(sql).await?.collect().await?;
        *time = start.elapsed().as_secs_f64() * 1e3;
    }
    times[1..].sort_by(f64::total_cmp);
    Ok(times[1 + RUNS / 2])
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("name lineitem's file")?;
    let backend = Backend::new(std::env::args().nth(2).unwrap_or("cuda".into()).parse()?)?;
    let [stock, ours] = [(); 2].map(|()| SessionContext::new());
    gpudecode_datafusion::register(&ours, &backend, Routing::Auto);
    for context in [&stock, &ours] {
        context.register_parquet("lineitem", &path, Default::default()).await?;
    }
    let first = Q1.replace(":1", "90").replace("day (3)", "day");
    let sixth = Q6.replace(":1", "1994-01-01").replace(":2", "0.06").replace(":3", "24");
    for (number, sql) in [(1, first), (6, sixth)] {
        let (without, with) = (median_ms(&stock, &sql).await?, median_ms(&ours, &sql).await?);
        println!("query {number}: {without:.0} ms, and {with:.0} ms on {}", backend.device_name());
    }
    Ok(())
}
