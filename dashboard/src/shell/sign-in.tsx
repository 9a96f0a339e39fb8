// The pages shown before a user is signed in: sign-in, display pairing and first admin creation.

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { API_BASE_PATH, ApiError, api } from "@/lib/api";
import { toSentence } from "@/lib/format";
import { useGet } from "@/lib/load";
import { currentLocation, redirectTo } from "@/lib/router";
import { changeSession, currentSession, type Session } from "@/lib/session";
import type { Schemas } from "@/lib/types";
import { Button, Field, Form, type FormValues, LinkButton, Notice, useTitle } from "@/ui";
import { NewPasswordFields, readNewPassword } from "./account";

export function BrandLink() {
  return (
    <a class="brand" href="#/">
      <img src="icon.svg" alt="" width={26} height={26} />
      Wardwire
    </a>
  );
}

function SignInLayout({ title, children }: { title: string; children: ComponentChildren }) {
  useTitle(title);
  // Browsers apply autofocus only once per document, so later forms are focused explicitly.
  useLayoutEffect(() => document.querySelector<HTMLElement>("[autofocus]")?.focus(), []);
  return (
    <main class="sign-in">
      <BrandLink />
      <div class="card">
        <h1>{title}</h1>
        {children}
      </div>
    </main>
  );
}

async function openSession(url: string, credentials: object, unauthorizedMessage: string) {
  try {
    await changeSession((signal) => api.post<Session>(url, credentials, signal));
  } catch (error) {
    throw error instanceof ApiError && error.status === 401 ? new Error(unauthorizedMessage) : error;
  }
  if (currentSession.value?.role === "display") redirectTo("/");
}

const signIn = (user: string, password: unknown) =>
  openSession("/session", { user, password }, "The user name or the password is wrong.");

export function SignInForm() {
  const methods = useGet<Schemas["SignInMethods"]>("/session/methods");
  return (
    <>
      <Form
        submitLabel="Sign in"
        onSubmit={(formValues) => signIn(formValues.getText("user"), formValues.get("password"))}
      >
        <Field label="User name" name="user" autocomplete="username" autocapitalize="none" required autofocus />
        <Field label="Password" name="password" type="password" autocomplete="current-password" required />
      </Form>
      {methods.data?.sso && <LinkButton href={`${API_BASE_PATH}/session/sso`}>Use single sign-on</LinkButton>}
    </>
  );
}

export function SignInPage() {
  const [isPairing, setIsPairing] = useState(false);
  const error = currentLocation.value.query.get("error");

  if (isPairing) {
    const pairDisplay = (formValues: FormValues) =>
      openSession(
        "/session/pair",
        { code: formValues.getText("code") },
        "That code is wrong, used, or over ten minutes old.",
      );
    return (
      <SignInLayout key="pair" title="Pair a wall screen">
        <p class="muted">This browser will show one ward, with names hidden, and stay signed in.</p>
        <Form submitLabel="Pair" onSubmit={pairDisplay}>
          <Field label="Pairing code" name="code" hint="An admin makes one under Admin, Displays." required autofocus />
        </Form>
        <Button kind="quiet" onClick={() => setIsPairing(false)}>
          Sign in instead
        </Button>
      </SignInLayout>
    );
  }
  return (
    <SignInLayout title="Sign in">
      {error && <Notice tone="danger">{toSentence(error)}</Notice>}
      <SignInForm />
      <Button kind="quiet" onClick={() => setIsPairing(true)}>
        Pair a wall screen
      </Button>
    </SignInLayout>
  );
}

export function FirstAdminPage() {
  async function createAdmin(formValues: FormValues) {
    const id = formValues.getText("user");
    const password = readNewPassword(formValues);
    await api.post("/users", { id, name: formValues.getText("name"), role: "admin", password });
    await signIn(id, password);
  }
  return (
    <SignInLayout title="Create your account">
      <p class="muted">You are this site's first admin. The link that brought you here works only once.</p>
      <Form submitLabel="Create account" onSubmit={createAdmin}>
        <Field label="Full name" name="name" autocomplete="name" required autofocus />
        <Field label="User name" name="user" autocomplete="username" autocapitalize="none" required />
        <NewPasswordFields />
      </Form>
    </SignInLayout>
  );
}
