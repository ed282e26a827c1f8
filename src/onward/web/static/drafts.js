// Keeps what is typed into a form until it has been acted on, even over a new sign-in.

const SENT = "sent";
const TYPED = "textarea[name], select[name], input[name]:not([type=hidden], [type=password], [type=checkbox])";

const user = document.querySelector(".me")?.textContent;
const keyOf = (form) => [user, form.getAttribute("action")?.split("?")[0] ?? location.pathname, form.dataset.key].join("\n");
const isDraft = (form) => user && form?.getAttribute("method") === "post";
const restored = new WeakSet();

// On a slow line a person can type before this script has come, and that is newer than any draft.
const servedOption = (select) => select.querySelector("option[selected]") ?? select.options[0];
const isUntouched = (field) => field.value === (field.options ? servedOption(field)?.value : field.defaultValue);

// So is what a refused form comes back with. That page has the address that the form was sent to.
const buttonTargets = (form) => [...form.querySelectorAll("[formaction]")].map((button) => button.getAttribute("formaction"));
const isHere = (target) => new URL(target ?? "", location).pathname === location.pathname;
const isRefused = (form) => document.getElementById("error") && [form.getAttribute("action"), ...buttonTargets(form)].some(isHere);

function saveDraft(form) {
  const fields = [...form.querySelectorAll(TYPED)].map((field) => [field.name, field.value]);
  sessionStorage.setItem(keyOf(form), JSON.stringify(Object.fromEntries(fields)));
}

export function restoreDrafts() {
  for (const form of [...document.forms].filter(isDraft)) {
    const draft = JSON.parse(sessionStorage.getItem(keyOf(form))) ?? {};
    const fields = [...form.querySelectorAll(TYPED)].filter((field) => !restored.has(field));
    const fillable = isRefused(form) ? [] : fields.filter(isUntouched);
    for (const field of fillable) if (Object.hasOwn(draft, field.name)) field.value = draft[field.name];
    for (const field of fields) restored.add(field);
    if (fillable.length < fields.length) saveDraft(form);
  }
}

addEventListener("input", ({ target: { form } }) => isDraft(form) && saveDraft(form));
addEventListener("submit", ({ target }) => isDraft(target) && sessionStorage.setItem(SENT, keyOf(target)));

if (document.querySelector("#notice.completed")) sessionStorage.removeItem(sessionStorage.getItem(SENT));
