-- wrk sends each line of a file in turn: a JSON body for /v1/rank, or else a path.
-- With a second argument N, it also clicks the first ad of every Nth decision.
-- With a third, each connection pauses for that many milliseconds after each answer.
local requests = {}
local sent = 0
local click_every = nil
local decisions = 0
local clicks = {}

local function visit(path, visitor)
  return wrk.format("GET", path, {["X-Forwarded-For"] = "10.0." .. visitor % 251 .. "." .. visitor % 241})
end

function init(arguments)
  local headers = {["Authorization"] = "Bearer key", ["Content-Type"] = "application/json"}
  for line in io.lines(arguments[1]) do
    local is_body = line:sub(1, 1) == "{"
    requests[#requests + 1] = is_body and wrk.format("POST", "/v1/rank", headers, line) or visit(line, #requests)
  end
  click_every = tonumber(arguments[2] or "")
  if not click_every then
    response = nil
  end
  local pause = tonumber(arguments[3] or "")
  if pause then
    delay = function() return pause end
  end
end

function request()
  if #clicks > 0 then
    return visit(table.remove(clicks), sent)
  end
  sent = sent + 1
  return requests[(sent - 1) % #requests + 1]
end

function response(status, headers, body)
  if status == 200 then
    decisions = decisions + 1
    if decisions % click_every == 0 then
      clicks[#clicks + 1] = body:match('/v1/click/[^"]+')
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e3, failed)
end
