//! Real Chromium, driven through ChromeDriver.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{Method, blocking::Client};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    process::{Process, free_port},
    wait_until,
};

/// WebDriver's name for a reference to an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// Chromium would otherwise call its makers' servers. No name resolves, so nothing can leave this machine.
const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// WebDriver's codes for some keys.
pub mod keys {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const SHIFT: &str = "\u{e008}";
    pub const LEFT: &str = "\u{e012}";
    pub const DOWN: &str = "\u{e015}";
}

pub struct Browser {
    client: Client,
    session: String,
    _driver: Process,
    _folder: TempDir,
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

pub fn is_installed() -> bool {
    on_path("chromedriver").is_some()
}

impl Browser {
    /// ChromeDriver finds the browser that it came with.
    pub fn start() -> Result<Self> {
        let program =
            on_path("chromedriver").context("there is no chromedriver; install chromium and chromium-driver")?;
        let (folder, port) = (tempfile::tempdir()?, free_port()?);
        let mut command = Command::new(program);
        command
            .arg(format!("--port={port}"))
            .env("HOME", folder.path())
            .env("TMPDIR", folder.path())
            .stdout(Stdio::null());
        let driver = Process::spawn(&mut command, &folder.path().join("driver.log"))?;
        crate::pki::provider();
        let client = Client::builder().no_proxy().timeout(crate::PATIENCE).build()?;
        let root = format!("http://127.0.0.1:{port}");
        wait_until("ChromeDriver", || Ok(client.get(format!("{root}/status")).send().is_ok()))?;
        let mut browser = Self { client, session: format!("{root}/session"), _driver: driver, _folder: folder };
        // Chromium has no sandbox for root.
        let flags: Vec<_> =
            FLAGS.into_iter().chain(rustix::process::geteuid().is_root().then_some("--no-sandbox")).collect();
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}, "timeouts": {"script": 120_000}});
        let started = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}))?;
        browser.session += &format!("/{}", started["sessionId"].as_str().context("ChromeDriver began no session")?);
        browser.resize(1400, 900)?;
        Ok(browser)
    }

    fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let request = self.client.request(method, format!("{}{path}", self.session));
        let response = request.body(body.map(|body| body.to_string()).unwrap_or_default()).send()?;
        let is_success = response.status().is_success();
        let mut answer: Value = response.text()?.parse()?;
        ensure!(is_success, "the browser could not do `{path}`: {}", answer["value"]["message"]);
        Ok(answer["value"].take())
    }

    fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::POST, path, Some(body))
    }

    /// Sends a command of the DevTools protocol.
    pub fn devtools(&self, command: &str, parameters: Value) -> Result<Value> {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    pub fn resize(&self, width: u32, height: u32) -> Result<()> {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics).map(drop)
    }

    /// As the system's setting: `light` or `dark`.
    pub fn prefer_theme(&self, theme: &str) -> Result<()> {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": theme}]});
        self.devtools("Emulation.setEmulatedMedia", features).map(drop)
    }

    pub fn go(&self, address: &str) -> Result<()> {
        self.post("/url", json!({"url": address})).map(drop)
    }

    pub fn back(&self) -> Result<()> {
        self.post("/back", json!({})).map(drop)
    }

    /// Runs the body of a function in the page, and waits for any promise that it returns.
    pub fn run(&self, script: &str, arguments: Value) -> Result<Value> {
        self.post("/execute/sync", json!({"script": script, "args": arguments}))
    }

    /// `element` is one that a script has returned.
    fn on_element(&self, element: &Value, command: &str, body: Value) -> Result<()> {
        let id = element[ELEMENT].as_str().context("that is no element")?;
        self.post(&format!("/element/{id}/{command}"), body).map(drop)
    }

    /// With the mouse, so it fails if the element is hidden or covered.
    pub fn click(&self, element: &Value) -> Result<()> {
        self.on_element(element, "click", json!({}))
    }

    pub fn type_into(&self, element: &Value, text: &str) -> Result<()> {
        self.on_element(element, "clear", json!({}))?;
        self.on_element(element, "value", json!({"text": text}))
    }

    /// Presses the keys together, in whatever has the focus.
    pub fn press(&self, keys: &[&str]) -> Result<()> {
        let down = keys.iter().map(|key| json!({"type": "keyDown", "value": key}));
        let actions: Vec<_> = down.chain(keys.iter().rev().map(|key| json!({"type": "keyUp", "value": key}))).collect();
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]})).map(drop)
    }

    /// Moves the mouse along points of the window, with its button down if `is_pressed`.
    pub fn move_mouse(&self, points: &[(f64, f64)], is_pressed: bool) -> Result<()> {
        let step = |(x, y): &(f64, f64)| json!({"type": "pointerMove", "x": *x as i64, "y": *y as i64, "duration": 0});
        let mut actions: Vec<_> = points.iter().map(step).collect();
        if is_pressed {
            actions.insert(1, json!({"type": "pointerDown", "button": 0}));
            actions.push(json!({"type": "pointerUp", "button": 0}));
        }
        self.post("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]})).map(drop)
    }

    /// The errors and warnings on the console since the last call.
    pub fn complaints(&self) -> Result<Vec<String>> {
        let entries = self.post("/se/log", json!({"type": "browser"}))?;
        let is_complaint = |entry: &&Value| entry["level"] == "SEVERE" || entry["level"] == "WARNING";
        Ok(entries
            .as_array()
            .into_iter()
            .flatten()
            .filter(is_complaint)
            .map(|entry| entry["message"].to_string())
            .collect())
    }

    /// Saves the window as a PNG, or with `is_whole` all of the page.
    pub fn screenshot(&self, file: &Path, is_whole: bool) -> Result<()> {
        let mut wanted = json!({"captureBeyondViewport": is_whole});
        if is_whole {
            let size =
                "return {x: 0, y: 0, scale: 1, width: innerWidth, height: document.documentElement.scrollHeight}";
            wanted["clip"] = self.run(size, json!([]))?;
        }
        let taken = self.devtools("Page.captureScreenshot", wanted)?;
        Ok(fs::write(file, BASE64_STANDARD.decode(taken["data"].as_str().context("there is no screenshot")?)?)?)
    }
}

/// Chromium would outlive its driver.
impl Drop for Browser {
    fn drop(&mut self) {
        _ = self.call(Method::DELETE, "", None);
    }
}
