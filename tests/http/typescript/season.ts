// Runs a season through the client that openapi-typescript makes, and prints what it saw.
import createClient from "openapi-fetch";
import type { paths } from "./schema.js";

declare const process: { argv: string[] };
const [baseUrl, board, adminKey] = process.argv.slice(2);
const client = createClient<paths>({ baseUrl, headers: { authorization: `Bearer ${adminKey}` } });
const path = { board };
const inDays = (days: number) => new Date(Date.now() + days * 86_400_000).toISOString();
const spring = { name: "spring", start: inDays(-1), end: inDays(1) };

await client.PUT("/v1/boards/{board}", { params: { path }, body: { periods: [spring], badges: [50] } });
await client.PATCH("/v1/boards/{board}", { params: { path }, body: { periods: [{ ...spring, end: inDays(2) }] } });
const scores = ["ada", "bo", "cy", "di", "eve"].map((player, score) => ({ player, score }));
await client.POST("/v1/boards/{board}/scores/batch", { params: { path }, body: { scores } });
await client.PUT("/v1/boards/{board}/bans/{player}", { params: { path: { board, player: "eve" } } });

const goal = await client.GET("/v1/boards/{board}/next-badge", { params: { path, query: { player: "ada" } } });
const body = { player: "ada", score: goal.data!.score };
const { data: written } = await client.POST("/v1/boards/{board}/scores", { params: { path }, body });
const push = written && "changed" in written && written.badge !== written.previous_badge && written.badge;

const closed = await client.POST("/v1/boards/{board}/periods/{period}/close", {
  params: { path: { board, period: "season" }, query: { force: true } },
});
const winners = await client.GET("/v1/boards/{board}/export", {
  params: { path, query: { period: closed.data!.name, top_percent: 50 } },
  parseAs: "text",
});
const paid = winners.data!.trim().split("\n").map((line) => JSON.parse(line).player);
console.log(JSON.stringify({ push, paid }));
