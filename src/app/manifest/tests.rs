use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;
use crate::app::{Size, Span};

const CLEAN: &str = "\
apiVersion: wakegate.dev/v1alpha1
kind: App
metadata:
  name: shop
spec:
  revisions:
    - name: v1
      process:
        command: [serve, '1.10', '0755', 'true']
        env:
          log.level: 'no'
  scaling:
    maxScale: 2
    window: 10s
";

fn apps(text: &str) -> Vec<Result<App, Vec<Diagnostic>>> {
    let read = |object: Result<Node<'_>, Diagnostic>| match object {
        Ok(object) => entry(&object, Origin::File { dir: Path::new("/srv") }),
        Err(error) => Some(error.into()),
    };
    objects(text).filter_map(read).map(|entry| entry.app).collect()
}

fn only_error(text: &str) -> String {
    match &apps(text)[..] {
        [Err(errors)] if errors.len() == 1 => errors[0].describe(Path::new("f")),
        other => panic!("{other:?}"),
    }
}

fn list(items: &[&str]) -> String {
    let items = items.iter().map(|item| format!("- {}\n", item.trim_end().replace('\n', "\n  ")));
    format!("apiVersion: v1\nitems:\n{}kind: List\n", items.collect::<String>())
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = apps(CLEAN);
    let [Ok(app)] = &clean[..] else { panic!("{clean:?}") };
    let json = serde_json::json!({
        "apiVersion": API_VERSION, "kind": "App", "metadata": {"name": "shop"}, "spec": app.spec,
    });
    let json = serde_json::to_string_pretty(&json).unwrap();
    let from_kubectl = CLEAN.replace(
        "  name: shop\n",
        "  annotations:\n    note: |\n      {\"a\": 1}\n  creationTimestamp: null\n  generation: 3\n  \
         name: shop\n  namespace: default\n  resourceVersion: \"7\"\n",
    ) + "status:\n  conditions: []\n";
    let others = "kind: ConfigMap\napiVersion: v1\ndata: {a: !x 1, a: 2}\n---\n\
                  kind: App\napiVersion: kappctrl.k14s.io/v1alpha1\n---\nname: package\n";
    for text in [
        format!("\u{feff}{CLEAN}"),
        format!("\u{feff}# note\n---\n{CLEAN}...\n").replace('\n', "\r\n"),
        format!("---\n---\n# nothing\n---\n{}\n---\n", CLEAN.trim_end()),
        format!("{others}---\n{CLEAN}"),
        CLEAN.replace('\'', ""),
        CLEAN.replace('\n', "  # note\n"),
        CLEAN.replace("maxScale: 2", "maxScale: \"2\"\n    minScale:")
            + "  routes:\n  hold: null\n",
        CLEAN
            .replace("name: shop", "name: shop\n  labels: &base {maxScale: 2, window: 1s}")
            .replace("maxScale: 2\n", "<<: *base\n"),
        list(&[&from_kubectl]),
        json.replace("  ", "\t"),
        format!("[{}]", json.replace(['\n', ' '], "").replace('/', "\\/")),
    ] {
        assert_eq!(apps(&text), clean, "{text}");
    }
}

#[test]
fn an_error_has_its_line_field_and_remedy() {
    for (right, wrong, start, remedy) in [
        ("maxScale", "max_scale", "f:13: spec.scaling.max_scale: ", "did you mean `maxScale`?"),
        ("command", "comand", "f:9: spec.revisions[0].process.comand: ", "`command`?"),
        ("window", "zzz", "f:14: spec.scaling.zzz: ", "minScale, maxScale"),
        ("kind", "Kind", "f:2: Kind: ", "`kind`?"),
        ("kind: App", "kind: app", "f:2: kind: ", "write App"),
        ("wakegate.dev", "wakgate.io", "f:1: apiVersion: ", "write wakegate.dev/v1alpha1"),
        ("shop", "shop\n  namspace: a", "f:5: metadata.namspace: ", "`namespace`?"),
        ("shop", "Shop", "f:4: metadata.name: ", "lower-case"),
        ("- name: v1\n     ", "-", "f:7: spec.revisions[0].name: ", "is required"),
        ("Scale: 2", "Scale: two", "f:13: spec.scaling.maxScale: ", "a whole number"),
        ("10s", "10", "f:14: spec.scaling.window: ", "a number and a unit"),
        ("10s", "2h", "f:14: spec.scaling.window: ", "from 1s to 1h"),
        ("window: 10s", "metric: cpu", "f:14: spec.scaling.metric: ", "concurrency or rps"),
        ("window: 10s", "maxScale: 3", "f:14: spec.scaling.maxScale: ", "written twice"),
        ("'no'", "\"\\0\"", "f:11: spec.revisions[0].process.env.log.level: ", "no NUL"),
        ("'no'", "{{ .Value }}", "f:11: spec.revisions[0].process.env.log.level: ", "quote"),
        (
            "[serve, '1.10', '0755', 'true']",
            "serve",
            "f:9: spec.revisions[0].process.command: ",
            "a list",
        ),
        ("    window", "\twindow", "f:13: the next line", "use spaces"),
        ("10s", "*.example.com", "f:14: the `*`", "in quotes"),
        ("kind: ", "kind:\u{a0}", "f:2: not valid YAML", "no-break"),
        ("apiVersion", "```yaml\napiVersion", "f:1: is a Markdown fence", "remove"),
        ("10s", "10s\n```", "f:15: is a Markdown fence", "remove"),
        ("10s", "a: b", "f:14: not valid YAML", "indentation"),
    ] {
        let error = only_error(&CLEAN.replace(right, wrong));
        assert!(error.starts_with(start) && error.contains(remedy), "{wrong}: {error}");
    }
    let unseparated = format!("apiVersion: v1\nkind: Service\n{CLEAN}");
    assert!(only_error(&unseparated).contains("put `---` between"));
}

#[test]
fn a_character_that_passes_for_another_is_named_on_its_own_line() {
    for (right, wrong, line, character) in [
        ("maxScale: ", "maxScale:\u{a0}", 13, "U+00A0 (no-break space)"),
        ("maxScale: ", "maxScale\u{ff1a}", 13, "U+FF1A"),
        ("maxScale", "m\u{430}xScale", 13, "U+0430"),
        ("name: shop", "name:\u{a0}shop", 4, "U+00A0"),
        ("shop", "my\u{2011}shop", 4, "U+2011"),
        ("shop", "'sh\u{200b}op'", 4, "U+200B"),
        ("shop", "shop\u{a0}# note", 4, "U+00A0"),
        ("- name", "\u{2013} name", 7, "U+2013"),
        ("10s", "10s\n\u{2014}\nkind: Other", 15, "U+2014"),
        ("serve", "\u{201c}serve\u{201d}", 9, "U+201C"),
        ("'true'", "\u{2014}port", 9, "U+2014"),
        ("log.level", "\u{2018}log\u{2019}", 11, "U+2018"),
        ("'true'", "\u{201c}--port\u{201d}", 9, "U+201C"),
        ("'no'", "\u{201c}a: b\u{201d}", 11, "U+201C"),
        ("'no'", "'no\u{2019}", 11, "U+2019"),
        ("  scaling", "\u{a0}\n  scaling", 12, "U+00A0"),
        (" ", "\u{a0}", 1, "U+00A0"),
        ("  ", "\u{a0} ", 4, "U+00A0"),
    ] {
        for (before, lines) in [("", 0), ("kind: Other\nnote: a\u{a0}b\n---\n", 3)] {
            let error = only_error(&format!("{before}{}", CLEAN.replace(right, wrong)));
            let start = format!("f:{}: ", line + lines);
            assert!(error.starts_with(&start) && error.contains(character), "{wrong}: {error}");
        }
    }
}

#[test]
fn any_one_special_space_or_invisible_character_is_named_on_its_line() {
    let plain = CLEAN.replace('\'', "");
    let value = plain.find("no\n").unwrap();
    let is_free_text = |at: &usize| (value..=value + 2).contains(at);
    for (at, found) in plain.char_indices().skip(1).filter(|(at, _)| !is_free_text(at)) {
        let line = plain[..at].matches('\n').count() + 1;
        let mut edits = vec![(at..at, "\u{200b}", "U+200B")];
        edits.extend((found == ' ').then_some((at..at + 1, "\u{a0}", "U+00A0")));
        for (range, wrong, character) in edits {
            let mut text = plain.clone();
            text.replace_range(range, wrong);
            let error = only_error(&text);
            let start = format!("f:{line}: ");
            assert!(error.starts_with(&start) && error.contains(character), "{text}{error}");
        }
    }
}

#[test]
fn prose_and_quoted_text_keep_such_characters_and_are_not_blamed_for_other_errors() {
    for text in ["l’été – “Café”\u{a0}!", "👩\u{200d}🔬", "“Hello, you”", "Привет", "'\u{a0}“x”'"]
    {
        let app = CLEAN.replace("'no'", text);
        let read = apps(&app);
        let [Ok(read)] = &read[..] else { panic!("{text}: {read:?}") };
        let process = read.spec.revisions[0].process.as_ref().unwrap();
        assert_eq!(process.env["log.level"], text.trim_matches('\''));
        assert!(only_error(&app.replace("10s", "a: b")).contains("f:14: not valid YAML"));
    }
    let other = "kind: ConfigMap\napiVersion: v1\ndata: {a: “b”}\n---\n";
    assert_eq!(apps(&format!("{other}{CLEAN}")), apps(CLEAN));
}

#[test]
fn free_text_needs_no_quotes_whatever_its_characters() {
    let fields = "  waitingPage: {title: TEXT, html: TEXT<p>}\n  routes:\n    - hosts: [a.example]\n      \
                  wake: false\n      whileAsleep: {body: TEXT}\n";
    let app = CLEAN.replace("'no'", "TEXT").replace("shop\n", "shop\n  annotations: {a: TEXT}\n");
    let app = app + fields;
    let with_argument = app.replace("'true'", "TEXT");
    let prose = ["– Shop", "• item", "“Hello”", "Note:\u{a0}voilà"].map(|t| (t, &with_argument));
    let words = ["‘no’", "n\u{200b}o", "no\u{a0}", "—x"].map(|text| (text, &app));
    for (text, app) in prose.into_iter().chain(words) {
        let plain = app.replace("TEXT", text);
        let read = apps(&plain);
        assert!(matches!(&read[..], [Ok(_)]), "{text}: {read:?}");
        assert_eq!(
            read,
            apps(&app.replace("TEXT", "'TEXT'").replace("'<p>", "<p>'").replace("TEXT", text))
        );
        assert!(only_error(&plain.replace("10s", "soon")).contains("spec.scaling.window"));
    }
}

#[test]
fn a_long_value_with_many_special_spaces_is_read_in_linear_time() {
    // In quadratic time, this takes many minutes.
    let text = format!("{}é{}x", "a".repeat(200_000), "x\u{a0}".repeat(200_000));
    let began = std::time::Instant::now();
    assert_eq!(objects(&format!("note: {text}")).filter(Result::is_ok).count(), 1);
    assert!(began.elapsed() < Duration::from_secs(30));
}

#[test]
fn a_bad_app_leaves_its_neighbours_alone() {
    let validity = |text: String| apps(&text).iter().map(Result::is_ok).collect::<Vec<_>>();
    for wrong in ["[10s", "'10s", "10s\n  - x", "*nowhere", "{}", "10s\n    window: 1s"] {
        let bad = CLEAN.replace("10s", wrong);
        assert_eq!(validity([CLEAN, &bad, CLEAN].join("---\n")), [true, false, true], "{wrong}");
    }
    for wrong in ["{}", "10s\n    window: 1s", "!x 10s"] {
        let bad = CLEAN.replace("10s", wrong);
        assert_eq!(validity(list(&[CLEAN, &bad, CLEAN])), [true, false, true], "{wrong}");
    }
}

#[test]
fn json_objects_may_follow_one_another() {
    let app = apps(CLEAN).remove(0);
    let mut json = serde_json::json!({
        "apiVersion": API_VERSION, "kind": "App", "spec": app.as_ref().unwrap().spec,
        "metadata": {"name": "shop", "labels": {"braces": "}{\"}\n{"}},
    });
    let (pretty, compact) = (format!("{json:#}"), json.to_string());
    for object in [&pretty, &compact, &format!("[{pretty}]")] {
        for gap in ["\n", "\r\n\r\n", " ", "", "\u{feff}"] {
            assert_eq!(apps(&[&**object; 3].join(gap)), vec![app.clone(); 3], "{object}{gap}");
        }
    }
    assert_eq!(apps(&format!("{CLEAN}---\n{pretty}\n{compact}\n---\n{CLEAN}")), vec![app; 4]);

    json["spec"]["scaling"]["window"] = "2h".into();
    for bad in [format!("{json:#}"), pretty.replace("\"10s\"", "\"10s\" 1")] {
        let text = format!("{pretty}\n{bad}\n{pretty}\n");
        let read = apps(&text);
        let [Ok(_), Err(errors), Ok(_)] = &read[..] else { panic!("{read:?}") };
        let mut windows = (1..).zip(text.lines()).filter(|(_, line)| line.contains("window"));
        assert_eq!(errors[0].line, windows.nth(1).unwrap().0);
    }
    let template = format!("{CLEAN}  hold: {{}}\n{{{{- if .Values.x }}}}\n{{{{- end }}}}\n");
    assert!(apps(&template).iter().all(Result::is_err));
}

#[test]
fn deep_nesting_and_swelling_aliases_are_refused() {
    for level in ["[", "{a: ", "- "] {
        assert!(only_error(&level.repeat(100_000)).contains("64"), "{level}");
    }
    let chain = |levels: usize, width: usize| {
        let level =
            |n| format!("  a{n}: &a{n} {{<<: [{}]}}\n", format!("*a{}, ", n - 1).repeat(width));
        let levels_text: String = (1..=levels).map(level).collect();
        format!("status:\n  a0: &a0 {{}}\n{levels_text}{CLEAN}  hold: *a{levels}\n")
    };
    assert!(apps(&chain(3, 3))[0].is_ok());
    assert!(only_error(&chain(12, 9)).contains("100 times larger"));
    assert!(only_error(&chain(100, 1)).contains("64 levels"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_app_never_harms_the_next_and_its_errors_fit_on_a_line(
        edits in prop::collection::vec((any::<Index>(), select(&[
            "", "\n", " ", "\t", ":", "- ", "[", "}", "'", "\"", "&a ", "*a", "<<: ", "!", "|", "#", "é",
            "\\n", "?", "%", "\u{1b}",
        ][..])), 1..5),
    ) {
        let mut damaged: Vec<_> = CLEAN.chars().map(String::from).collect();
        for (at, text) in edits {
            *at.get_mut(&mut damaged) = text.into();
        }
        let text = format!("{}\n---\n{CLEAN}", damaged.concat());
        let read = apps(&text);
        prop_assert_eq!(read.last().cloned(), apps(CLEAN).pop());
        for error in read.iter().filter_map(|app| app.as_ref().err()).flatten() {
            prop_assert!((1..=text.lines().count()).contains(&error.line));
            prop_assert!(!error.describe(Path::new("f")).contains(char::is_control));
        }
    }

    #[test]
    fn any_text_in_quotes_is_read_as_it_was_meant_however_the_file_is_saved(
        text in "(\\PC|[\n\r\t \"'\\\\:#*&!|>%@-]|---|\\.\\.\\.){0,12}",
        start in select(&["", "\u{feff}", "---\n", "# note\n---\n---\n", "%YAML 1.2\n---\n"][..]),
        newline in select(&["\n", "\r\n", " \n", " # note\n", "\n\n"][..]),
        in_list: bool,
    ) {
        let app = CLEAN.replace("'no'", &serde_json::json!(text).to_string());
        let file = format!("{start}{}", if in_list { list(&[&app]) } else { app });
        let read = apps(&file.replace('\n', newline));
        let [Ok(app)] = &read[..] else { panic!("{read:?}") };
        prop_assert_eq!(&app.spec.revisions[0].process.as_ref().unwrap().env["log.level"], &text);
    }

    #[test]
    fn a_field_with_one_slip_is_named_with_the_right_one(
        field in select(&["revisions", "process", "command", "scaling", "maxScale", "window"][..]),
        at: Index,
        slip in 0..4,
    ) {
        let mut letters = field.as_bytes().to_vec();
        let at = at.index(letters.len() - 1);
        match slip {
            0 => drop(letters.remove(at)),
            1 => letters.insert(at, b'q'),
            2 => letters.swap(at, at + 1),
            _ => letters[at] ^= b'a' ^ b'A',
        }
        let wrong = String::from_utf8(letters).unwrap();
        if wrong != field {
            let error = only_error(&CLEAN.replace(field, &wrong));
            let remedy = format!("{wrong}: there is no such field; did you mean `{field}`?");
            prop_assert!(error.ends_with(&remedy), "{}", error);
        }
    }

    #[test]
    fn a_duration_and_a_size_read_back_from_how_they_are_written(
        nanos in 0..(366 * 24 * 3600 * 1_000_000_000u64),
        bytes in 0..(1u64 << 53),
        coarseness in 0..16u32,
    ) {
        let span = Span(Duration::from_nanos(nanos - nanos % 10u64.pow(coarseness)));
        prop_assert_eq!(span.to_string().parse(), Ok(span));
        for step in [10u64, 8] {
            let size = Size(bytes - bytes % step.pow(coarseness));
            prop_assert_eq!(size.to_string().parse(), Ok(size));
        }
    }
}
