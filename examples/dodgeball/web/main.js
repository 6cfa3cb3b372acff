// Starts the game with the server URL in server.txt. wasm_exec.js defines Go.
/* global Go, WebAssembly, document, fetch */
try {
  const go = new Go();
  const [server, { instance }] = await Promise.all([
    fetch("server.txt"),
    WebAssembly.instantiateStreaming(fetch("dodgeball.wasm"), go.importObject),
  ]);
  if (!server.ok) throw new Error(`server.txt, which holds the server URL, has the HTTP status ${server.status}`);
  go.argv = ["dodgeball", await server.text()];
  await go.run(instance);
} catch (error) {
  document.querySelector("#notice")?.replaceChildren(`The game cannot run: ${String(error)}`);
}
