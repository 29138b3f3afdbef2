-- Argo CD's health check for an LLMDeployment. It uses no string library, which Argo CD leaves closed.
local status = obj.status or {}
local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end

local function holds(name)
  return conditions[name] ~= nil and conditions[name].status == "True"
end

local function verdict(health, condition)
  return { status = health, message = condition.reason .. ": " .. condition.message }
end

if obj.spec.suspend then
  return { status = "Suspended", message = "spec.suspend is set: the pods are left as they are" }
end
if status.observedGeneration ~= obj.metadata.generation or conditions.Ready == nil then
  return { status = "Progressing", message = "Waiting for the Readyby operator to read this spec" }
end
if holds("Stalled") then
  return verdict("Degraded", conditions.Stalled)
end
if holds("Reconciling") then
  return verdict("Progressing", conditions.Reconciling)
end
-- Waking from a scheduled zero is routine scaling, which must not page anyone each morning.
if holds("Ready") or conditions.Ready.reason == "ScalingFromZero" then
  return verdict("Healthy", conditions.Ready)
end
return verdict("Progressing", conditions.Ready)
