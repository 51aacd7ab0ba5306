//! Hashes that replicas and stored statuses must agree on. Both functions are published ones, so
//! unlike the standard hasher they give the same values in every build and on every machine.

/// This is 64-bit FNV-1a.
pub fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// Returns the first output of SplitMix64 for `seed`, each bit of which depends on all of the seed.
pub fn splitmix64(seed: u64) -> u64 {
    let state = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}

/// FNV-1a alone gives similar values similar high bits, which would skew a split by weight.
pub fn stable_hash(bytes: &[u8]) -> u64 {
    splitmix64(fnv1a(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hashes_have_their_published_values() {
        assert_eq!(fnv1a(b"a"), 0xaf63_dc4c_8601_ec8c);
        assert_eq!(fnv1a(b"foobar"), 0x8594_4171_f739_67e8);
        assert_eq!(splitmix64(0), 0xe220_a839_7b1d_cdaf);
        assert_eq!(stable_hash(b"a"), splitmix64(0xaf63_dc4c_8601_ec8c));
    }

    #[test]
    fn numbered_values_spread_evenly_over_the_high_bits() {
        let mut counts = [0; 4];
        for user in 0..4000 {
            counts[(stable_hash(format!("user-{user}").as_bytes()) >> 62) as usize] += 1;
        }
        assert!(counts.iter().all(|count| (900..1100).contains(count)), "{counts:?}");
    }
}
