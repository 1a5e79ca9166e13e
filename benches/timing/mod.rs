use std::time::Instant;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const RUNS: usize = 5;

/// The median wall time after one warm-up.
pub fn median_ms(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut times = [0.0; 1 + RUNS];
    for time in &mut times {
        let start = Instant::now();
        work()?;
        *time = start.elapsed().as_secs_f64() * 1e3;
    }
    times[1..].sort_by(f64::total_cmp);
    Ok(times[1 + RUNS / 2])
}
