//! Who may reach the page, and how it starts.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
};

use anyhow::Result;
use lab::{
    capture::whodid,
    objects::{SECRETS, secret},
    scene::{Mode, Scene},
    ui::Ui,
    wait_for,
};

use crate::checks::{refused, says};

/// The whole response to one request. `headers` each end with CRLF.
fn exchange(method: &str, address: &str, headers: &str) -> Result<String> {
    let (host, path) = address.trim_start_matches("http://").split_once('/').unwrap();
    let own_host = if headers.starts_with("Host:") { String::new() } else { format!("Host: {host}\r\n") };
    let mut stream = TcpStream::connect(host)?;
    write!(stream, "{method} /{path} HTTP/1.1\r\n{own_host}{headers}Connection: close\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok(response)
}

#[test]
fn the_page_answers_only_its_own_browser_and_only_reads() -> Result<()> {
    let scene = Scene::start(Mode::Proxy, "-o none")?;
    let base = &scene.cluster.base;
    scene.admin.post(SECRETS, &secret("telltale"))?.ok()?;
    let (opener, opened) = (base.fresh_path("browser"), base.fresh_path("opened"));
    fs::write(&opener, format!("#!/bin/sh\necho \"$1\" >>{}\n", opened.display()))?;
    fs::set_permissions(&opener, fs::Permissions::from_mode(0o755))?;
    let start = |flags: &str| Ui::start(scene.command(flags)?.env("BROWSER", &opener), &base.fresh_path("ui.log"));
    let quiet = start("ui --no-open")?;
    let ui = start("ui -n default --since 1h --token hunter2")?;
    assert!(
        ui.address.starts_with("http://127.0.0.1:") && ui.address.ends_with("/overview?namespace=default&since=1h")
    );

    let answer = ui.at("answers/overview");
    let [origin, secret, others_secret] =
        [(&ui, 2), (&ui, 3), (&quiet, 3)].map(|(ui, at)| ui.address.split('/').nth(at).unwrap());
    let own_origin = format!("Origin: http://{origin}\r\n");
    for (method, address, headers, status) in [
        ("GET", answer.clone(), "", "200"),
        ("GET", answer.clone(), own_origin.as_str(), "200"),
        ("GET", answer.clone(), "Host: localhost:8080\r\n", "200"),
        ("GET", answer.replace(secret, others_secret), "", "403"),
        ("GET", answer.replace(secret, &secret[1..]), "", "403"),
        ("GET", format!("http://{origin}/"), "", "403"),
        ("GET", format!("http://{origin}/answers/overview"), "", "403"),
        ("GET", format!("http://{origin}/open/overview"), "", "403"),
        ("GET", format!("http://{origin}/open/answers/overview"), "", "403"),
        ("GET", answer.clone(), "Host: rebound.example\r\n", "403"),
        ("GET", answer.clone(), "Host: 127.0.0.1.rebound.example\r\n", "403"),
        ("GET", answer.clone(), "Origin: http://127.0.0.1:1\r\n", "403"),
        ("GET", answer.clone(), "Origin: null\r\n", "403"),
        ("POST", answer.clone(), "", "405"),
        ("DELETE", answer.clone(), "", "405"),
        ("GET", format!("{answer}?data-dir=/var"), "", "400"),
        ("GET", ui.at("assets/..%2f..%2fCargo.toml"), "", "404"),
    ] {
        let response = exchange(method, &address, headers)?;
        let case = format!("{method} {address} {headers}: {response}");
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{case}");
        assert_eq!(response.contains("telltale"), status == "200", "{case}");
        assert!(response.contains("content-security-policy: default-src 'none'; script-src 'self';"), "{case}");
        assert!(!response.contains(secret) && !response.contains("hunter2") && !response.contains("unsafe-"), "{case}");
    }

    // Other users can read a browser's arguments, so those have a ticket that works once.
    let ticket = wait_for("the browser", || Ok(fs::read_to_string(&opened).ok().filter(|text| text.ends_with('\n'))))?;
    assert!(ticket.lines().count() == 1 && ticket.contains(origin) && !ticket.contains(secret), "{ticket}");
    says(&exchange("GET", ticket.trim(), "")?, &["303", &format!("location: /{secret}/overview?namespace=default")]);
    says(&exchange("GET", ticket.trim(), "")?, &["403", "whodid ui"]);

    refused(&mut scene.command("ui --listen 0.0.0.0:8080")?, 2, "must be on loopback");
    refused(&mut scene.command(&format!("ui --listen {origin}"))?, 1, "change --listen");
    refused(&mut scene.command("ui --since 1h --until 2h")?, 2, "the period is empty");
    refused(&mut whodid("ui --data-dir /nonexistent")?, 1, "/nonexistent");
    refused(&mut scene.command("changes -o html -w")?, 2, "cannot follow");
    refused(&mut scene.command("top -o html")?, 2, "possible values");
    Ok(())
}
