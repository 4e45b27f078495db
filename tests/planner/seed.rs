//! The configuration that all property tests share.

use proptest::{prelude::ProptestConfig, test_runner::RngSeed};

/// `FLOWEXP_SEED` chooses other cases, and `PROPTEST_CASES` makes for a longer run.
pub fn seeded() -> ProptestConfig {
    let seed = std::env::var("FLOWEXP_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    let defaults = ProptestConfig { max_shrink_iters: 20_000, ..Default::default() };
    ProptestConfig { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..defaults }
}
