//! The attribute `profpipe_spans::measure`. It only wraps a function's body, so it needs no parser.

use proc_macro::{Delimiter, Group, TokenStream, TokenTree};

fn code(text: &str) -> TokenStream {
    text.parse().expect("it is Rust")
}

fn group(delimiter: Delimiter, parts: impl IntoIterator<Item = TokenStream>) -> TokenStream {
    TokenTree::from(Group::new(delimiter, parts.into_iter().collect())).into()
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident.to_string() == word)
}

fn is_sign(token: &TokenTree, sign: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == sign)
}

/// The type of `tokens`, unless it has an `impl Trait`.
fn nameable(tokens: &[TokenTree]) -> Option<TokenStream> {
    let stream: TokenStream = tokens.iter().cloned().collect();
    let text = stream.to_string();
    let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    (!tokens.is_empty() && !words.any(|word| word == "impl")).then_some(stream)
}

/// The type after the parameters, if the signature has one that a `let` can have too.
fn return_type(signature: &[TokenTree]) -> Option<TokenStream> {
    let mut depth = 0_i32;
    for (at, token) in signature.iter().enumerate().skip_while(|(_, it)| !is_word(it, "fn")) {
        let is_arrow = is_sign(token, '>') && is_sign(&signature[at - 1], '-');
        if is_word(token, "where") {
            break;
        }
        if is_arrow && depth == 0 {
            return nameable(signature[at + 1..].split(|it| is_word(it, "where")).next()?);
        }
        depth += i32::from(is_sign(token, '<')) - i32::from(is_sign(token, '>') && !is_arrow);
    }
    None
}

/// Measures each call of a function, plain or async, under its path or under the label that is given.
#[proc_macro_attribute]
pub fn measure(label: TokenStream, function: TokenStream) -> TokenStream {
    let mut signature: Vec<TokenTree> = function.clone().into_iter().collect();
    let (Some(TokenTree::Group(body)), true) =
        (signature.pop(), signature.iter().any(|it| is_word(it, "fn")))
    else {
        return [code("compile_error!(\"measure is for a function with a body\");"), function]
            .into_iter()
            .collect();
    };
    let label = if label.is_empty() { code("::profpipe_spans::path_around(|| ())") } else { label };
    let statements = if signature
        .iter()
        .take_while(|it| !is_word(it, "fn"))
        .any(|it| is_word(it, "async"))
    {
        // A first `return` that never runs gives the block its type, which `?` and coercions need.
        let typed = return_type(&signature).map(|ty| {
            let value = [code("let value:"), ty, code("= loop {}; return value;")];
            let allow = "#[allow(unreachable_code, unused_variables, clippy::all, clippy::pedantic)] if false";
            TokenStream::from_iter([code(allow), group(Delimiter::Brace, value)])
        });
        let block = group(Delimiter::Brace, typed.into_iter().chain([body.stream()]));
        let arguments = group(Delimiter::Parenthesis, [label, code(", async move"), block]);
        [code("::profpipe_spans::measure_future"), arguments, code(".await")]
    } else {
        let open =
            [code("let _span = ::profpipe_spans::span"), group(Delimiter::Parenthesis, [label])];
        [open.into_iter().collect(), code(";"), body.stream()]
    };
    let mut wrapped = Group::new(Delimiter::Brace, statements.into_iter().collect());
    wrapped.set_span(body.span());
    signature.into_iter().chain([wrapped.into()]).collect()
}
