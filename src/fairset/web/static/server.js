// Talks to `fairset review`. Addresses are relative, so they all carry the link's token.

const PICTURES_KEPT = 40;
const pictures = new Map();

async function request(address, options) {
  const response = await fetch(address, options).catch(() => null);
  if (!response || response.status === 403) {
    throw new Error("Nothing was saved, because the server has stopped. Run fairset review again, and use its new link.");
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `The server answered ${response.status}.`);
}

export async function ask(path, body) {
  const options = body && { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  return (await request(`api/${path}`, options)).json();
}

// Gives a decoded bitmap, or an Error that says why there is none.
export async function fetchPicture(flow, position, name) {
  try {
    return await createImageBitmap(await (await request(`pictures/${flow}/${position}/${name}`)).blob());
  } catch (error) {
    return error;
  }
}

export function picturesOf(flow, item) {
  const loading = item.pictures.map((name) => {
    const key = `${flow}/${item.position}/${name}`;
    const picture = pictures.get(key) ?? fetchPicture(flow, item.position, name);
    pictures.delete(key);
    pictures.set(key, picture);
    picture.then((found) => found instanceof Error && pictures.delete(key)); // The next visit tries again.
    return picture;
  });
  for (const key of [...pictures.keys()].slice(0, -PICTURES_KEPT)) {
    pictures.get(key).then((picture) => picture.close?.());
    pictures.delete(key);
  }
  return Promise.all(loading);
}
