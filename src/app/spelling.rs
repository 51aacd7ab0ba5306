//! Suggestions for a misspelt name.

/// Returns the known name that `wrong` is most likely a typo of, if any is close.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |name: &str| -> String {
        let letters = name.chars().filter(|c| !matches!(c, '-' | '_'));
        letters.take(64).map(|c| c.to_ascii_lowercase()).collect()
    };
    let wrong = fold(wrong);
    let scored = known.into_iter().map(|name| {
        let right = fold(name);
        // Jaro-Winkler favours a common prefix, and so would take `mxScale` for `minScale`.
        let is_one_edit = right.len() > 2 && strsim::osa_distance(&wrong, &right) <= 1;
        (f64::from(is_one_edit) + strsim::jaro_winkler(&wrong, &right), name)
    });
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Offers the [`nearest`] name, or else the remedy `otherwise`.
pub fn suggest<'a>(
    wrong: &str,
    known: impl IntoIterator<Item = &'a str>,
    otherwise: &str,
) -> String {
    nearest(wrong, known)
        .map_or_else(|| otherwise.into(), |right| format!("did you mean `{right}`?"))
}
