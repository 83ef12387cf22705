// Requests to the console's server.

// The CSRF token is given once, at sign-in. Unlike a cookie, this storage is the origin's alone.
export const token = () => localStorage.getItem("token") ?? "none";
export const keepToken = (given) => localStorage.setItem("token", given);

/**
 * Returns the JSON or the document at url, or throws the server's error.
 * Unlike fetch, XMLHttpRequest parses HTML itself, so no script ever handles markup as a string.
 */
export function request(method, url, { body, type = "json" } = {}) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open(method, url);
    call.responseType = type;
    call.setRequestHeader("X-CSRF-Token", token());
    if (body instanceof Blob) call.setRequestHeader("Content-Type", "application/octet-stream");
    call.onerror = () => reject(new Error("the server cannot be reached"));
    call.onload = () => {
      if (call.status === 401) location.assign("/console/sign-in");
      else if (call.status < 300) resolve(call.response);
      else reject(new Error(call.response?.error?.message ?? `the server answered with status ${call.status}`));
    };
    call.send(body);
  });
}
