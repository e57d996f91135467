//! The message loop, and each request's translation to and from the protocol.

use std::io::{self, BufRead, Write};

use lsp_server::{ErrorCode, Message, Notification, Request, Response};
use lsp_types::notification::{self, Notification as _};
use lsp_types::request::{self, Request as _};
use lsp_types::{
    CompletionParams, CompletionResponse, DidChangeTextDocumentParams, DidCloseTextDocumentParams,
    DidOpenTextDocumentParams, DocumentFormattingParams, GotoDefinitionParams, GotoDefinitionResponse, Hover,
    HoverContents, HoverParams, Location, MarkupContent, MarkupKind, PrepareRenameResponse, PublishDiagnosticsParams,
    RenameParams, SemanticTokens, SemanticTokensParams, SemanticTokensResult, TextDocumentPositionParams,
    TextDocumentSyncKind, TextEdit, WorkspaceEdit,
};
use rulec_dsl::File;
use serde_json::{Value, from_value, json};

use crate::position::{Lines, path_of};
use crate::workspace::Workspace;
use crate::{completion, highlight, navigation, rename};

/// The error is a message for the user.
type Answer<T> = Result<Option<T>, String>;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Starting,
    Running,
    ShutDown,
}

/// Serves one editor until it says `exit` or hangs up. Tells whether it asked for a shutdown first.
pub fn serve(mut workspace: Workspace, mut input: impl BufRead, mut output: impl Write) -> io::Result<bool> {
    let mut phase = Phase::Starting;
    while let Some(message) = Message::read(&mut input)? {
        match message {
            Message::Request(request) => {
                Message::from(respond(&mut workspace, &mut phase, request)).write(&mut output)?
            }
            Message::Notification(notice) if notice.method == notification::Exit::METHOD => break,
            Message::Notification(notice) if phase == Phase::Running => {
                let replies = match notice_of(&mut workspace, notice) {
                    Ok(all) => all.iter().map(|one| (notification::PublishDiagnostics::METHOD, json!(one))).collect(),
                    Err(error) => {
                        vec![(notification::LogMessage::METHOD, json!({"type": 1, "message": error.to_string()}))]
                    }
                };
                for (method, params) in replies {
                    Message::from(Notification::new(method.into(), params)).write(&mut output)?;
                }
            }
            _ => {}
        }
    }
    Ok(phase == Phase::ShutDown)
}

fn notice_of(workspace: &mut Workspace, notice: Notification) -> serde_json::Result<Vec<PublishDiagnosticsParams>> {
    let mut cleared = None;
    match notice.method.as_str() {
        notification::DidOpenTextDocument::METHOD => {
            let document = from_value::<DidOpenTextDocumentParams>(notice.params)?.text_document;
            workspace.edit(document.uri, document.version, document.text);
        }
        notification::DidChangeTextDocument::METHOD => {
            let mut params: DidChangeTextDocumentParams = from_value(notice.params)?;
            if let Some(whole) = params.content_changes.pop() {
                workspace.edit(params.text_document.uri, params.text_document.version, whole.text);
            }
        }
        notification::DidCloseTextDocument::METHOD => {
            let uri = from_value::<DidCloseTextDocumentParams>(notice.params)?.text_document.uri;
            workspace.close(&uri);
            cleared = Some(PublishDiagnosticsParams::new(uri, vec![], None));
        }
        notification::DidSaveTextDocument::METHOD | notification::DidChangeWatchedFiles::METHOD => workspace.load(&[]),
        _ => return Ok(vec![]),
    }
    Ok(cleared.into_iter().chain(workspace.diagnostics()).collect())
}

fn respond(workspace: &mut Workspace, phase: &mut Phase, request: Request) -> Response {
    let refuse = |code: ErrorCode, why: &str| Response::new_err(request.id.clone(), code as i32, why.into());
    match (*phase, request.method.as_str()) {
        (Phase::Starting, request::Initialize::METHOD) => {
            let folders = request.params["workspaceFolders"].as_array().into_iter().flatten();
            let uris = folders.map(|folder| &folder["uri"]).chain([&request.params["rootUri"]]);
            workspace.folders = uris.filter_map(|uri| Some(path_of(&uri.as_str()?.parse().ok()?))).collect();
            *phase = Phase::Running;
            Response::new_ok(request.id, introduction())
        }
        (Phase::Starting, _) => refuse(ErrorCode::ServerNotInitialized, "`initialize` must come first"),
        (Phase::ShutDown, _) => refuse(ErrorCode::InvalidRequest, "the server has shut down"),
        (_, request::Shutdown::METHOD) => {
            *phase = Phase::ShutDown;
            Response::new_ok(request.id, ())
        }
        (_, request::HoverRequest::METHOD) => answer::<request::HoverRequest>(workspace, request, hover),
        (_, request::Completion::METHOD) => answer::<request::Completion>(workspace, request, complete),
        (_, request::GotoDefinition::METHOD) => answer::<request::GotoDefinition>(workspace, request, definition),
        (_, request::PrepareRenameRequest::METHOD) => {
            answer::<request::PrepareRenameRequest>(workspace, request, prepare_rename)
        }
        (_, request::Rename::METHOD) => answer::<request::Rename>(workspace, request, rename),
        (_, request::Formatting::METHOD) => answer::<request::Formatting>(workspace, request, format),
        (_, request::SemanticTokensFullRequest::METHOD) => {
            answer::<request::SemanticTokensFullRequest>(workspace, request, colour)
        }
        (_, method) => refuse(ErrorCode::MethodNotFound, &format!("`{method}` is not supported")),
    }
}

fn introduction() -> Value {
    json!({
        "serverInfo": {"name": "rulec", "version": env!("CARGO_PKG_VERSION")},
        "capabilities": {
            "positionEncoding": "utf-16",
            "textDocumentSync": {"openClose": true, "change": TextDocumentSyncKind::FULL, "save": true},
            "hoverProvider": true,
            "completionProvider": {"triggerCharacters": [".", "("]},
            "definitionProvider": true,
            "renameProvider": {"prepareProvider": true},
            "documentFormattingProvider": true,
            "semanticTokensProvider": {"legend": {"tokenTypes": highlight::LEGEND, "tokenModifiers": []}, "full": true},
        },
    })
}

fn answer<R: request::Request>(
    workspace: &mut Workspace,
    request: Request,
    handle: fn(&mut Workspace, R::Params) -> Result<R::Result, String>,
) -> Response {
    match from_value(request.params).map(|params| handle(workspace, params)) {
        Ok(Ok(result)) => Response::new_ok(request.id, result),
        Ok(Err(why)) => Response::new_err(request.id, ErrorCode::RequestFailed as i32, why),
        Err(error) => Response::new_err(request.id, ErrorCode::InvalidParams as i32, error.to_string()),
    }
}

fn lines<'w>(workspace: &'w Workspace, file: File) -> Lines<'w> {
    Lines::new(workspace.library.text(file))
}

fn cursor(workspace: &Workspace, at: &TextDocumentPositionParams) -> Result<(File, usize), String> {
    let file = workspace.file(&at.text_document.uri)?;
    Ok((file, lines(workspace, file).offset(at.position)))
}

fn hover(workspace: &mut Workspace, params: HoverParams) -> Answer<Hover> {
    let (file, offset) = cursor(workspace, &params.text_document_position_params)?;
    let Some((range, mention)) = navigation::mention_at(&workspace.library, file, offset) else { return Ok(None) };
    Ok(navigation::hover(&workspace.library, mention).map(|value| Hover {
        contents: HoverContents::Markup(MarkupContent { kind: MarkupKind::Markdown, value }),
        range: Some(lines(workspace, file).range(range)),
    }))
}

fn complete(workspace: &mut Workspace, params: CompletionParams) -> Answer<CompletionResponse> {
    let (file, offset) = cursor(workspace, &params.text_document_position)?;
    Ok(Some(completion::complete(&workspace.library, file, offset).into()))
}

fn definition(workspace: &mut Workspace, params: GotoDefinitionParams) -> Answer<GotoDefinitionResponse> {
    let (file, offset) = cursor(workspace, &params.text_document_position_params)?;
    let Some((_, mention)) = navigation::mention_at(&workspace.library, file, offset) else { return Ok(None) };
    let Some((file, range)) = navigation::definition(&workspace.library, mention.referent) else { return Ok(None) };
    Ok(Some(Location::new(workspace.uri(file)?, lines(workspace, file).range(range)).into()))
}

fn prepare_rename(workspace: &mut Workspace, params: TextDocumentPositionParams) -> Answer<PrepareRenameResponse> {
    let (file, offset) = cursor(workspace, &params)?;
    let Some((range, _)) = navigation::mention_at(&workspace.library, file, offset) else { return Ok(None) };
    let word = rename::last_word(workspace.library.text(file), range);
    Ok(Some(PrepareRenameResponse::Range(lines(workspace, file).range(word))))
}

fn rename(workspace: &mut Workspace, params: RenameParams) -> Answer<WorkspaceEdit> {
    let (file, offset) = cursor(workspace, &params.text_document_position)?;
    let Some((_, mention)) = navigation::mention_at(&workspace.library, file, offset) else { return Ok(None) };
    let referent = mention.referent;
    // Files that are not open may use the name too.
    let others: Vec<_> = workspace.folders.iter().flat_map(|folder| workspace.disk.rule_files(folder)).collect();
    workspace.load(&others);
    let changes = rename::rename(&mut workspace.library, file, referent, &params.new_name).and_then(|edits| {
        let in_file = |(file, places): (File, Vec<_>)| {
            let lines = lines(workspace, file);
            let edits = places.into_iter().map(|place| TextEdit::new(lines.range(place), params.new_name.clone()));
            Ok((workspace.uri(file)?, edits.collect()))
        };
        edits.into_iter().map(in_file).collect()
    });
    workspace.load(&[]);
    Ok(Some(WorkspaceEdit::new(changes?)))
}

/// A file with syntax errors is left alone; its diagnostics say why.
fn format(workspace: &mut Workspace, params: DocumentFormattingParams) -> Answer<Vec<TextEdit>> {
    let file = workspace.file(&params.text_document.uri)?;
    let text = workspace.library.text(file);
    let Ok(formatted) = workspace.library.formatted(file) else { return Ok(None) };
    // Line ends are the editor's to choose.
    let formatted = if text.contains("\r\n") { formatted.replace('\n', "\r\n") } else { formatted };
    let edit = (formatted != text).then(|| TextEdit::new(lines(workspace, file).range(0..text.len()), formatted));
    Ok(Some(edit.into_iter().collect()))
}

fn colour(workspace: &mut Workspace, params: SemanticTokensParams) -> Answer<SemanticTokensResult> {
    let data = highlight::highlight(&workspace.library, workspace.file(&params.text_document.uri)?);
    Ok(Some(SemanticTokens { result_id: None, data }.into()))
}
