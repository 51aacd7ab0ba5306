#[cfg(target_os = "linux")]
mod events;

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::catalog::REMOVAL_DELAY;
use super::file::{DEBOUNCE, DEBOUNCE_IF_TRUNCATED};
use super::*;
use crate::app::{App, AppId};

fn app(name: &str, port: u16) -> String {
    format!(
        "---\napiVersion: wakegate.dev/v1alpha1\nkind: App\nmetadata:\n  name: {name}\nspec:\n  \
         revisions:\n  - name: v1\n    endpoints:\n    - localhost:{port}\n"
    )
}

/// Replaces a file by a rename, as editors do, so that no test depends on the file system's clock.
fn replace(dir: &TempDir, name: &str, text: &str) {
    let (scratch, file) = (dir.path().join(".new"), dir.path().join(name));
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&scratch, text).unwrap();
    fs::rename(scratch, file).unwrap();
}

/// A loader on a temporary folder, with a simulated clock.
struct Fixture {
    dir: TempDir,
    files: ManifestLoader,
    now: Instant,
    last: Loaded,
    reloads: usize,
}

impl Fixture {
    fn new(root: &str, contents: &[(&str, &str)]) -> Self {
        let dir = TempDir::new().unwrap();
        contents.iter().for_each(|(name, text)| replace(&dir, name, text));
        Self::start(dir, root)
    }

    fn start(dir: TempDir, root: &str) -> Self {
        let now = Instant::now();
        let (files, last) = ManifestLoader::follow(vec![dir.path().join(root)], now);
        let mut watched = Self { dir, files, now, last, reloads: 1 };
        watched.after(DEBOUNCE);
        watched
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        replace(&self.dir, name, text);
    }

    /// Polls for that long, and then lists the Apps as `name:port`.
    fn after(&mut self, time: Duration) -> Vec<String> {
        let end = self.now + time;
        while self.now <= end {
            if let Some(loaded) = self.files.poll(self.now) {
                (self.last, self.reloads) = (loaded, self.reloads + 1);
            }
            self.now += Duration::from_millis(50);
        }
        let endpoint = |app: &App| app.spec.revisions[0].endpoints.clone().unwrap().concat();
        self.last.apps.iter().map(|app| endpoint(app).replace("localhost", &app.id.name)).collect()
    }
}

const LONG: Duration = Duration::from_secs(20);

#[test]
fn it_reloads_only_when_the_content_changes() {
    let mut w = Fixture::new("a.yaml", &[("a.yaml", &app("a", 1))]);
    w.write("a.yaml", &app("a", 1));
    assert_eq!(w.after(LONG), ["a:1"]);
    assert_eq!(w.reloads, 1);
    fs::write(w.path("a.yaml"), app("a", 22)).unwrap();
    assert_eq!(w.after(DEBOUNCE), ["a:22"]);
    assert_eq!(w.reloads, 2);
}

#[test]
fn a_bad_edit_keeps_the_last_good_version_and_the_others_move_on() {
    let mut w = Fixture::new("a.yaml", &[("a.yaml", &(app("a", 1) + &app("b", 1) + &app("c", 1)))]);
    w.write("a.yaml", &(app("a", 0) + &app("b", 2)));
    assert_eq!(w.after(LONG), ["a:1", "b:2"]);
    let [problem] = &w.last.problems[..] else { panic!("{:?}", w.last.problems) };
    assert_eq!(problem.app, Some(AppId::new("default", "a")));
    assert!(problem.text.contains("a.yaml:10: spec.revisions[0].endpoints[0]: "), "{problem:?}");

    w.write("a.yaml", &(app("a", 3).replace("App", "[App") + &app("b", 3)));
    assert_eq!(w.after(LONG), ["b:3", "a:1"]);
    w.write("a.yaml", &(app("a", 4) + &app("b", 4)));
    assert_eq!(w.after(DEBOUNCE), ["a:4", "b:4"]);
    assert_eq!(w.last.problems, []);
}

#[test]
fn a_rewrite_that_stalls_at_any_byte_changes_nothing() {
    let whole = app("a", 1234) + &app("b", 1234);
    let mut w = Fixture::new("a.yaml", &[("a.yaml", &whole)]);
    for length in 0..whole.len() {
        w.write("a.yaml", &whole[..length]);
        w.after(DEBOUNCE_IF_TRUNCATED - DEBOUNCE);
        w.write("a.yaml", &whole);
        assert_eq!(w.after(DEBOUNCE), ["a:1234", "b:1234"]);
    }
    assert_eq!(w.reloads, 1);
}

#[test]
fn an_app_that_stays_deleted_goes() {
    let mut w =
        Fixture::new("", &[("a.yaml", &(app("a", 1) + &app("b", 1))), ("c.yml", &app("c", 1))]);
    w.write("a.yaml", &app("a", 1));
    fs::remove_file(w.path("c.yml")).unwrap();
    assert_eq!(w.after(DEBOUNCE), ["a:1", "b:1", "c:1"]);
    assert_eq!(w.after(REMOVAL_DELAY), ["a:1", "b:1"]);
    assert_eq!(w.after(DEBOUNCE_IF_TRUNCATED), ["a:1"]);
}

#[test]
fn a_file_that_is_left_empty_is_reported_and_its_apps_stay() {
    let mut w = Fixture::new("", &[("a.yaml", &app("a", 1)), ("unused.yaml", "")]);
    for blank in ["", "\n"] {
        w.write("a.yaml", blank);
        assert_eq!(w.after(LONG), ["a:1"]);
        let [problem] = &w.last.problems[..] else { panic!("{:?}", w.last.problems) };
        assert!(problem.text.contains("a.yaml: is empty"), "{problem:?}");
    }
    w.write("a.yaml", "# no Apps\n");
    assert_eq!(w.after(LONG), [""; 0]);
    assert_eq!(w.last.problems, []);
}

#[test]
fn a_path_that_goes_missing_is_reported_and_its_apps_stay() {
    for root in ["d", "d/a.yaml"] {
        let mut w = Fixture::new(root, &[("d/a.yaml", &app("a", 1))]);
        fs::remove_dir_all(w.path("d")).unwrap();
        assert_eq!(w.after(LONG), ["a:1"]);
        assert!(w.last.problems[0].text.contains("a.yaml: cannot be read"));
        w.write("d/a.yaml", &app("a", 2));
        assert_eq!(w.after(DEBOUNCE), ["a:2"]);
    }
}

#[test]
fn an_app_moves_to_another_file_without_a_gap() {
    let mut w = Fixture::new("", &[("a.yaml", &app("a", 1))]);
    fs::rename(w.path("a.yaml"), w.path("b.yaml")).unwrap();
    for _ in 0..100 {
        assert_eq!(w.after(Duration::ZERO), ["a:1"]);
    }
    assert_eq!(w.last.problems, []);
}

#[test]
fn a_copy_is_reported_and_does_not_displace_the_original() {
    let mut w = Fixture::new("", &[("b.yaml", &app("a", 1)), ("b.yaml~", "["), (".#b.yaml", "[")]);
    w.write("a.yaml", &app("a", 2));
    assert_eq!(w.after(LONG), ["a:1"]);
    let [problem] = &w.last.problems[..] else { panic!("{:?}", w.last.problems) };
    assert!(problem.text.contains("a.yaml:2: metadata.name: default/a is already defined at"));
    fs::remove_file(w.path("b.yaml")).unwrap();
    assert_eq!(w.after(DEBOUNCE), ["a:2"]);
}

#[test]
fn a_mounted_config_map_is_followed_through_its_swapped_link() {
    let mut w = Fixture::new("", &[("..1/a.yaml", &app("a", 1)), ("..2/a.yaml", &app("a", 2))]);
    symlink("..1", w.path("..data")).unwrap();
    symlink("..data/a.yaml", w.path("a.yaml")).unwrap();
    assert_eq!(w.after(DEBOUNCE), ["a:1"]);
    symlink("..2", w.path("..next")).unwrap();
    fs::rename(w.path("..next"), w.path("..data")).unwrap();
    assert_eq!(w.after(DEBOUNCE), ["a:2"]);
}

#[test]
fn without_events_a_new_name_is_seen_at_once_and_a_write_in_place_with_the_next_sweep() {
    let mut w = Fixture::new("", &[]);
    w.files.writers = WriteWatcher::default();
    (0..1000).for_each(|n| w.write(&format!("{n:03}.yaml"), &app(&format!("a{n}"), 1)));
    assert_eq!(w.after(DEBOUNCE).len(), 1000);
    fs::write(w.path("000.yaml"), app("a0", 22)).unwrap();
    assert_eq!(w.after(DEBOUNCE * 3)[0], "a0:1");
    assert_eq!(w.after(SWEEP_PER_FILE * 1000)[0], "a0:22");
    w.write("000.yaml", &app("a0", 333));
    assert_eq!(w.after(DEBOUNCE)[0], "a0:333");
}

#[test]
fn an_edit_leaves_the_other_apps_of_its_file_with_the_specs_that_they_had() {
    let mut w = Fixture::new("a.yaml", &[("a.yaml", &(app("a", 1) + &app("b", 1)))]);
    let before = w.last.apps[0].spec.clone();
    w.write("a.yaml", &(app("a", 1) + &app("b", 2)));
    assert_eq!(w.after(DEBOUNCE), ["a:1", "b:2"]);
    assert!(std::sync::Arc::ptr_eq(&before, &w.last.apps[0].spec));
}

#[test]
fn a_file_that_is_made_anew_and_left_empty_keeps_its_apps() {
    let mut w = Fixture::new("", &[("a.yaml", &app("a", 1))]);
    fs::remove_file(w.path("a.yaml")).unwrap();
    w.after(DEBOUNCE);
    w.write("a.yaml", "");
    assert_eq!(w.after(LONG), ["a:1"]);
    assert!(w.last.problems[0].text.contains("a.yaml: is empty"));
}

#[test]
fn files_that_were_joined_may_each_have_a_byte_order_mark() {
    let [a, b, c] = ["a", "b", "c"].map(|name| app(name, 1));
    let joined = format!("\u{feff}{a}\u{feff}{b}---\r\n\u{feff}{}", &c["---\n".len()..]);
    let mut w = Fixture::new("", &[("a.yaml", &joined)]);
    assert_eq!(w.after(DEBOUNCE), ["a:1", "b:1", "c:1"]);
    assert_eq!(w.last.problems, []);
}
